// Where answers come from: the server, or the report itself.

const embedded = JSON.parse(document.getElementById("embedded").textContent);
const LEFT_OUT = { lines: [], note: "Left out of this report: see `observer diff`." };

/** Session storage belongs to this tab and this port. The token leaves the address, so that a copied link lacks it. */
function takeToken() {
  const given = location.hash.match(/^#token=([\w-]+)$/);
  if (!given) return;
  sessionStorage.setItem("token", given[1]);
  history.replaceState(null, "", "/");
}

function askReport(about, { lane, key }) {
  if (about === "events") return embedded.events[lane];
  if (about === "diff") return embedded.diff[key] ?? LEFT_OUT;
  if (about === "edge") return embedded.edge[key];
  return embedded[about];
}

async function ask(about, details = {}) {
  if (embedded) return askReport(about, details);
  const headers = { Authorization: `Bearer ${sessionStorage.getItem("token")}` };
  const response = await fetch(`/data?${new URLSearchParams({ about, ...details })}`, { headers }).catch(() => {
    throw new Error("`observer dashboard` does not answer. What you see may be out of date.");
  });
  const answer = await response.json();
  if (!response.ok) throw new Error(answer.error);
  return answer;
}

const askAbout = ({ id, revision }, about, details) => ask(about, { interval: id, revision, ...details });

// By interval: the revision that was verified, and the answer.
const verifications = new Map();

function verificationOf({ id, revision, status }) {
  if (status === "open" && !embedded) return { state: "open" };
  const known = verifications.get(id);
  return known?.revision === revision ? known.answer : { state: "pending" };
}

async function verify(interval) {
  const answer = await askAbout(interval, "verification").catch((error) => ({
    state: "unavailable",
    problem: error.message,
    isUnanswered: true,
  }));
  verifications.set(interval.id, { revision: interval.revision, answer });
}

function forgetUnansweredVerifications() {
  for (const [id, { answer }] of verifications) if (answer.isUnanswered) verifications.delete(id);
}

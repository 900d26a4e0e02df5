// What is established about an interval: four cards at a glance, and the whole account in a panel.

const VERIFICATION_STATES = {
  valid: ["good", "Verified"],
  incomplete: ["warn", "Authentic, incomplete"],
  unwitnessed: ["warn", "Short of witnesses"],
  refused: ["bad", "Does not verify"],
  unconnected: ["warn", "Not tied to the pinned head"],
  unavailable: ["warn", "Not verified"],
  open: ["info", "Not sealed yet"],
  pending: ["plain", "Verifying…"],
};

const VERDICTS = {
  clean: ["good", "Clean", "All had to pass the broker, and its count is complete."],
  flagged: ["bad", "Flagged", "Something was refused, or went around the broker."],
  not_established: ["warn", "Not established", "Nothing was flagged, but not all could be seen."],
};

function card(title, tone, headline, text) {
  return element(`section.card.${tone}`, element("h2", title), element("strong", headline), element("p", text));
}

function verificationText({ state, problem, has_own_pins, time }) {
  if (state === "open") return "Only a sealed interval has a bundle.";
  if (state === "pending") return "Redoing every change in its bundle.";
  const pins = has_own_pins ? "the broker's own pins, which is no independent check" : "the pins of your trust file";
  return problem || (embedded ? `At export, ${dateText(time)}, against ${pins}.` : `Against ${pins}.`);
}

function witnessCard(summary, { witnesses = [] }) {
  if (witnesses.length) {
    const signers = witnesses.filter((witness) => witness.seal !== null);
    const independent = signers.filter((witness) => witness.is_independent).length;
    const tone = signers.length === witnesses.length ? "good" : "warn";
    const headline = `${signers.length} of ${witnesses.length} cosigned`;
    return card("Witnesses", tone, headline, `Signatures checked; ${independent} independent of the broker.`);
  }
  if (!summary.witnessing) return card("Witnesses", "plain", "None", "Nobody cosigns this broker's log.");
  const [tone, headline] = summary.witnessing === "witnessed" ? ["plain", "Witnessed"] : ["warn", "Unwitnessed"];
  return card("Witnesses", tone, headline, "By the broker's word: no cosignature was checked here.");
}

function confinementCard({ confinement, custody }) {
  const key = custody === "user" ? "The user holds the key." : "Another user holds the key.";
  if (!confinement) return card("Agent", "warn", "Unconfined", `It could write around the broker. ${key}`);
  const network = { none: "No network.", proxy: "Network by proxy.", open: "Open network, not observed." };
  const tone = confinement.network === "open" ? "warn" : "good";
  return card("Agent", tone, "Sandboxed", `${network[confinement.network]} ${key}`);
}

function cards(summary, verification) {
  return [
    card("Evidence", ...VERIFICATION_STATES[verification.state], verificationText(verification)),
    card("Coverage", ...VERDICTS[summary.verdict]),
    witnessCard(summary, verification),
    confinementCard(summary),
  ];
}

function factTable(title, facts) {
  const given = Object.entries(facts).filter(([, value]) => value !== null && value !== undefined && `${value}`);
  const words = (value) => [value].flat().map((each) => element("bdi", `${each}`));
  const rows = given.flatMap(([name, value]) => [element("dt", name), element("dd", words(value))]);
  return element("section.facts", element("h2", title), element("dl", rows));
}

function claimList(title, tone, lines = []) {
  const list = element("ul", lines.map((line) => element("li", line)));
  return lines.length > 0 && element(`section.claims.${tone}`, element("h2", title), list);
}

function factTables({ authority, counts, coverage, ...summary }) {
  const { policy, launch } = authority;
  const lost = coverage.dropped ? `at least ${number(coverage.dropped)}` : "none known";
  const outcomes = Object.entries(counts).filter(([, count]) => count);
  return [
    factTable("Interval", {
      Id: summary.id,
      Workspaces: [summary.workspace, ...summary.shared.map((other) => other.workspace)],
      Opened: summary.opened,
      Sealed: summary.sealed,
      "Root before": summary.before_root,
      "Root after": summary.after_root,
      Requests: outcomes.map(([outcome, count]) => `${number(count)} ${outcome}`),
      "Versions read": summary.versions_read || null,
      Coverage: `${plural(coverage.collected, "event")} collected, ${lost} lost`,
    }),
    factTable("Authority", {
      Principal: `uid ${authority.principal}`,
      "Delegate of": authority.parent?.interval,
      Scope: policy.scope ?? "the whole workspace",
      Deny: policy.deny,
      Allow: policy.allow,
      Hidden: policy.hide,
      Protected: policy.protect,
      Operations: policy.operations && (policy.operations.join(", ") || "none"),
      "Largest file": policy.max_file_bytes,
      "Most bytes": policy.max_bytes,
      "Most changes": policy.max_changes,
      Expires: authority.expires,
      Hosts: launch?.hosts,
      "Host ports": launch?.forward,
      Scratch: launch?.scratch,
    }),
  ];
}

function witnessLine({ name, operator, is_independent, seal }) {
  const signed = seal === null ? "has not cosigned the seal" : `cosigned the seal at ${dateText(seal * 1000)}`;
  return `${name} (${operator || "operator not given"}${is_independent ? "" : ", not independent"}) ${signed}`;
}

function evidencePanel(current) {
  const node = element("div.evidence");
  return {
    node,
    load: () => askAbout(current(), "overview"),
    show({ summary, does_not_assert }) {
      const { report = {}, witnesses = [], state } = verificationOf(current());
      const claims = [
        claimList("Verified", "good", report.verified),
        claimList(state === "refused" ? "Fault" : "Blocks admission by default", "bad", report.blocks),
        claimList("Witnesses", "plain", witnesses.map(witnessLine)),
        claimList("Not checked", "warn", report.not_checked),
        claimList("Does not assert", "plain", does_not_assert),
      ];
      fill(node, element("div", claims), element("div", factTables(summary)));
    },
  };
}

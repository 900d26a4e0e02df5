// The page as a whole. The address after its `#` is an interval's id and, after a slash, a tab.

const POLL_MILLISECONDS = 1500;
const INTERVALS_AT_ONCE = 50;

const sidebar = withAttributes(element("nav.sidebar"), { "aria-label": "Intervals" });
const banner = element("div.banner");
const stage = element("div.stage");
let listing = null;
let limit = INTERVALS_AT_ONCE;
let view = null;
let sidebarState = "";
let isVerifying = false;

function drawSidebar() {
  const showOlder = () => {
    limit += INTERVALS_AT_ONCE;
    refresh();
  };
  // Only when it differs: a link that is replaced between press and release is never clicked.
  const state = JSON.stringify([listing, view?.id, listing.intervals.map((each) => verificationOf(each).state)]);
  if (state !== sidebarState) redraw(sidebar, sidebarRows(listing, view?.id, showOlder));
  sidebarState = state;
}

/** One at a time, the one on show first. */
async function verifyListed() {
  if (isVerifying) return;
  isVerifying = true;
  for (;;) {
    const pending = listing.intervals.filter((interval) => verificationOf(interval).state === "pending");
    const next = pending.find((interval) => interval.id === view?.id) ?? pending[0];
    if (!next) break;
    await verify(next);
    drawSidebar();
    if (next.id === view?.id) view.drawVerification();
  }
  isVerifying = false;
}

async function route() {
  const [id, tab] = location.hash.slice(1).split("/");
  const wanted = id || view?.id;
  const interval = listing.intervals.find((each) => !wanted || each.id === wanted);
  if (!interval && listing.has_more) {
    limit *= 2;
    return refresh();
  }
  if (!interval) {
    view = null;
    const advice = "No interval yet. Start an agent with `observer run -- CMD`, and it appears here.";
    fill(stage, remark(wanted ? "This workspace has no such interval." : advice));
  } else if (view?.id !== interval.id) {
    view = intervalView(interval);
    fill(stage, view.node);
    scrollTo(0, 0);
  }
  drawSidebar();
  await view?.update(interval, tab);
  verifyListed();
}

async function refresh() {
  if (!embedded) takeToken();
  try {
    listing = await ask("intervals", { limit });
  } catch (error) {
    return banner.textContent === error.message || fill(banner, failure(error));
  }
  forgetUnansweredVerifications();
  document.title = `${listing.workspace.split("/").pop()} · Observer`;
  const notice = embedded && `${embedded.notice} It is not evidence itself: the bundle is.`;
  fill(banner, notice && [brand(listing.workspace), element("p.notice", notice)]);
  await route();
}

async function poll() {
  const began = performance.now();
  if (!document.hidden || !listing) await refresh();
  // A large open interval must not keep the broker busy with nothing but this page.
  if (!embedded) setTimeout(poll, Math.max(POLL_MILLISECONDS, 2 * (performance.now() - began)));
}

addEventListener("hashchange", refresh);
addEventListener("keydown", (event) => {
  const filter = stage.querySelector(".filter");
  if (event.key !== "/" || !filter || event.target === filter) return;
  event.preventDefault();
  filter.focus();
});
arrowKeys(sidebar, "a", "ArrowUp", "ArrowDown");
document.body.append(element("div.page", !embedded && sidebar, element("main", banner, stage)));
poll();

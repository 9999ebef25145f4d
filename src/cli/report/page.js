// Draws /status once a second. Text from servers only ever goes into `textContent`.

/**
 * @typedef {{name: string, description: string}} Tool
 * @typedef {{pid: number, uptimeSeconds: number, revision: string | null, treeResidentBytes: number | null}} Process
 * @typedef {{inFlight: number, ended: number, errors: number, failed: number, meanSeconds: number | null}} Calls
 * @typedef {{name: string, native: boolean, sharing: string, state: string, summary: string, processes: Process[],
 *   tools: Tool[], heldBack: string[], clients: number, calls: Calls, restarts: number}} Server
 * @typedef {{secondsAgo: number, server: string, reason: string, message: string}} Failure
 * @typedef {{secondsAgo: number, calls: number, failed: number, meanSeconds: number,
 *   p99AtMostSeconds: number | null}} Second
 * @typedef {{spanSeconds: number, seconds: Second[]}} CallHistory
 * @typedef {{version: string, pid: number, ready: boolean, stopping: string | null, uptimeSeconds: number,
 *   residentBytes: number | null, tables: {connections: number, sessions: number, calls: number}, servers: Server[],
 *   skipped: {name: string, cause: string}[], recentFailures: Failure[], history: CallHistory,
 *   configError: string | null}} Status
 */

const REFRESH_MS = 1000;
const PATIENCE_MS = 5000;
const SHOWN_FAILURES = 20;
const NOTHING = "–";
// Built from parts, since `fetch` refuses a URL that carries the credentials of the page's own.
const BASE = location.origin + location.pathname;

/** @type {(parent: ParentNode, selector: string) => HTMLElement} */
const find = (parent, selector) => /** @type {HTMLElement} */ (parent.querySelector(selector));

/**
 * Leaves unchanged text alone, so that a selection survives and a screen reader does not repeat it.
 * @type {(parent: ParentNode, texts: Record<string, string>) => void}
 */
const write = (parent, texts) => {
  for (const [selector, text] of Object.entries(texts)) {
    const element = find(parent, selector);
    if (element.textContent !== text) element.textContent = text;
  }
};

/** @type {(tag: string, textContent: string) => HTMLElement} */
const make = (tag, textContent) => Object.assign(document.createElement(tag), { textContent });

/** @type {(id: string) => HTMLElement} */
const fromTemplate = (id) => {
  const template = /** @type {HTMLTemplateElement} */ (document.getElementById(id));
  return /** @type {HTMLElement} */ (template.content.firstElementChild?.cloneNode(true));
};

/** @type {(value: number) => string} */
const count = (value) => value.toLocaleString("en");

/** @type {(bytes: number | null) => string} */
const megabytes = (bytes) => (bytes ? `${(bytes / 1e6).toFixed(1)} MB` : NOTHING);

/** @type {(values: number[]) => number} */
const sum = (values) => values.reduce((total, value) => total + value, 0);

/** @type {(seconds: number) => string} */
const age = (seconds) => {
  if (seconds < 120) return `${Math.floor(seconds)} s`;
  if (seconds < 7200) return `${Math.floor(seconds / 60)} min`;
  return seconds < 172800 ? `${Math.floor(seconds / 3600)} h` : `${Math.floor(seconds / 86400)} days`;
};

/** @type {(seconds: number | null | undefined) => string} */
const latency = (seconds) => {
  if (seconds === null || seconds === undefined) return NOTHING;
  const [factor, unit] = seconds < 1e-3 ? [1e6, "µs"] : seconds < 1 ? [1e3, "ms"] : [1, "s"];
  return `${Number((seconds * factor).toPrecision(3))} ${unit}`;
};

/**
 * The least round number that is at least `value`, and whose half is round too.
 * @type {(value: number) => number}
 */
const roundUp = (value) => {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * ([1, 2, 4, 6, 10].find((step) => step * power >= value) ?? 10);
};

/** @type {(id: string, plot: {latest: string, scale: string[], paths: string[], label: string}) => void} */
const drawPlot = (id, { latest, scale, paths, label }) => {
  const figure = find(document, id);
  write(figure, { ".latest": latest });
  find(figure, ".scale").replaceChildren(...scale.map((text) => make("span", text)));
  find(figure, "svg").setAttribute("aria-label", label);
  figure.querySelectorAll(".series").forEach((path, index) => path.setAttribute("d", paths[index] ?? ""));
};

/** @type {(history: CallHistory) => void} */
const drawRate = ({ spanSeconds, seconds }) => {
  const peak = Math.max(0, ...seconds.map((second) => second.calls));
  const top = roundUp(Math.max(2, peak));
  /** @type {(key: "calls" | "failed") => string} */
  const bars = (key) =>
    seconds
      .filter((second) => second[key] > 0)
      .map((second) => `M${spanSeconds - second.secondsAgo} 100v${-Math.max(2, (100 * second[key]) / top)}h.8V100z`)
      .join("");
  drawPlot("#rate", {
    latest: `${count(seconds.find((second) => second.secondsAgo === 1)?.calls ?? 0)}/s`,
    scale: [top, top / 2, 0].map(count),
    paths: [bars("calls"), bars("failed")],
    label: `Calls per second over the last two minutes, with a peak of ${count(peak)}`,
  });
};

/**
 * The scale is logarithmic, since one server answers in microseconds and the next in seconds.
 * @type {(history: CallHistory) => void}
 */
const drawLatency = ({ spanSeconds, seconds }) => {
  const means = seconds.map((second) => Math.max(second.meanSeconds, 1e-6));
  const bounds = seconds.map((second, index) => second.p99AtMostSeconds ?? means[index] ?? 1);
  const exponents = (seconds.length ? [...means, ...bounds] : [1e-2]).map(Math.log10);
  const low = Math.floor(Math.min(...exponents));
  const decades = 2 * Math.max(1, Math.ceil((Math.max(...exponents) - low) / 2));
  /** @type {(values: number[]) => string} */
  const line = (values) =>
    seconds
      .map((second, index) => {
        const joined = seconds[index - 1]?.secondsAgo === second.secondsAgo + 1;
        const height = (100 * (Math.log10(values[index] ?? 1) - low)) / decades;
        return `${joined ? "L" : "M"}${spanSeconds - second.secondsAgo + 0.4} ${100 - height}h0`;
      })
      .join("");
  const latest = latency(seconds.at(-1)?.meanSeconds);
  drawPlot("#latency", {
    latest,
    scale: [decades, decades / 2, 0].map((step) => latency(10 ** (low + step))),
    paths: [line(bounds), line(means)],
    label: seconds.length ? `Latency over the last two minutes; the latest mean is ${latest}` : "No recent calls",
  });
};

/**
 * Rows are kept by name, so that focus and what is unfolded survive a refresh.
 * @type {Map<string, {row: HTMLElement, tools: string}>}
 */
const rows = new Map();

/** @type {(server: Server) => HTMLElement} */
const drawServer = (server) => {
  const kept = rows.get(server.name) ?? { row: fromTemplate("server"), tools: "" };
  rows.set(server.name, kept);
  const { calls, processes } = server;
  const [first] = processes;
  const about = [
    server.native ? "Built in" : `Sharing: ${server.sharing}`,
    first?.revision ? `MCP ${first.revision}` : "",
    `${count(calls.inFlight)} in flight, ${count(calls.errors + calls.failed)} failed`,
    ...server.heldBack.map((reason) => `Held back: ${reason}`),
  ];
  kept.row.dataset.tone = server.state;
  write(kept.row, {
    ".name": server.name,
    ".state": server.summary,
    ".pid": first ? `${first.pid}${processes.length > 1 ? ` +${processes.length - 1}` : ""}` : NOTHING,
    ".up": first ? age(first.uptimeSeconds) : NOTHING,
    ".memory": megabytes(sum(processes.map((process) => process.treeResidentBytes ?? 0))),
    ".clients": count(server.clients),
    ".calls": count(calls.ended),
    ".mean": latency(calls.meanSeconds),
    ".restarts": count(server.restarts),
    ".about": about.filter(Boolean).join(" · "),
  });
  const tools = JSON.stringify(server.tools);
  if (tools !== kept.tools) {
    kept.tools = tools;
    const entries = server.tools.flatMap((tool) => [make("dt", tool.name), make("dd", tool.description)]);
    find(kept.row, ".tools").replaceChildren(...entries);
  }
  return kept.row;
};

/** @type {(servers: Server[]) => void} */
const drawServers = (servers) => {
  for (const [name, { row }] of rows) {
    if (servers.some((server) => server.name === name)) continue;
    row.remove();
    rows.delete(name);
  }
  const list = find(document, "#servers");
  servers.map(drawServer).forEach((row, index) => {
    if (list.children[index] !== row) list.insertBefore(row, list.children[index] ?? null);
  });
  find(document, "#no-servers").hidden = servers.length > 0;
};

/** @type {(status: Status) => void} */
const drawFailures = ({ recentFailures, skipped, configError }) => {
  const refusals = configError ? [`the old config keeps running: ${configError}`] : [];
  const failures = [
    ...refusals.map((message) => ({ ".ago": "config", ".name": "mcploop", ".reason": "refused", ".message": message })),
    ...skipped.map(({ name, cause }) => ({ ".ago": "config", ".name": name, ".reason": "skipped", ".message": cause })),
    ...recentFailures.slice(0, SHOWN_FAILURES).map((failure) => ({
      ".ago": `${age(failure.secondsAgo)} ago`,
      ".name": failure.server,
      ".reason": failure.reason,
      ".message": failure.message,
    })),
  ];
  const list = find(document, "#failures");
  while (list.children.length > failures.length) list.lastElementChild?.remove();
  failures.forEach((texts, index) => write(list.children[index] ?? list.appendChild(fromTemplate("failure")), texts));
  find(document, "#no-failures").hidden = failures.length > 0;
};

/** @type {(tone: string, text: string) => void} */
const drawHealth = (tone, text) => {
  find(document, "#health").dataset.tone = tone;
  write(document, { "#health": text });
};

/** @type {(status: Status) => void} */
const draw = (status) => {
  const down = status.servers.filter((server) => server.state === "failed").length + status.skipped.length;
  if (status.stopping) drawHealth("stopped", "Stopping");
  else if (down) drawHealth("failed", `${down} ${down === 1 ? "server" : "servers"} down`);
  else if (status.configError) drawHealth("stopped", "Running an old config");
  else if (status.ready) drawHealth("connected", "Running");
  else drawHealth("starting", "Starting");
  write(document, {
    "#identity": `${status.version} · pid ${status.pid}`,
    "#endpoint": new URL("mcp", BASE).href,
    "#uptime": age(status.uptimeSeconds),
    "#memory": megabytes(status.residentBytes),
    "#connections": count(status.tables.connections),
    "#sessions": count(status.tables.sessions),
    "#in-flight": count(status.tables.calls),
    "#ended": count(sum(status.servers.map((server) => server.calls.ended))),
  });
  drawRate(status.history);
  drawLatency(status.history);
  drawServers(status.servers);
  drawFailures(status);
};

/** @type {() => Promise<void>} */
const refresh = async () => {
  const answer = await fetch(new URL("status", BASE), { signal: AbortSignal.timeout(PATIENCE_MS) }).catch(() => null);
  /** @type {Status | null} */
  const status = answer?.ok ? await answer.json().catch(() => null) : null;
  find(document, "main").classList.toggle("stale", !status);
  if (status) draw(status);
  else drawHealth("failed", answer?.status === 401 ? "Token refused: reload the page" : "Not reachable");
};

const pause = find(document, "#pause");
pause.addEventListener("click", () => {
  pause.ariaPressed = String(pause.ariaPressed !== "true");
});

/** @type {() => Promise<void>} */
const refreshForever = async () => {
  try {
    if (!document.hidden && pause.ariaPressed !== "true") await refresh();
  } finally {
    setTimeout(refreshForever, REFRESH_MS);
  }
};
void refreshForever();

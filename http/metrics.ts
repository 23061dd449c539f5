// Counts requests, and writes those counts and the engine's in Prometheus's text form.
import type { Metric } from "../actors/api/metrics.ts";

const BOUNDS_SECONDS = [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, Infinity];

/** The requests of one route. */
export class RouteCounts {
  readonly labels: { method: string; route: string };
  readonly byStatus = new Map<number, number>();
  readonly byBound: number[] = BOUNDS_SECONDS.map(() => 0);
  seconds = 0;

  constructor(method: string, route: string) {
    this.labels = { method, route };
  }

  add(status: number, ms: number): void {
    const seconds = ms / 1000;
    let bound = 0;
    while (seconds > BOUNDS_SECONDS[bound]) bound++;
    this.byBound[bound]++;
    this.seconds += seconds;
    this.byStatus.set(status, (this.byStatus.get(status) ?? 0) + 1);
  }
}

function numberText(value: number): string {
  return value === Infinity ? "+Inf" : value === -Infinity ? "-Inf" : String(value);
}

function latencySamples({ labels, byBound, seconds }: RouteCounts): Metric["samples"] {
  let count = 0;
  const buckets = BOUNDS_SECONDS.map((bound, index) => {
    count += byBound[index];
    return { suffix: "_bucket", labels: { ...labels, le: numberText(bound) }, value: count };
  });
  return [...buckets, { suffix: "_sum", labels, value: seconds }, { suffix: "_count", labels, value: count }];
}

export function requestMetrics(routes: readonly RouteCounts[]): Metric[] {
  const used = routes.filter((route) => route.byStatus.size > 0);
  return [{
    name: "freshet_http_requests_total",
    help: "Requests answered.",
    type: "counter",
    samples: used.flatMap(({ labels, byStatus }) =>
      Array.from(byStatus, ([status, value]) => ({ labels: { ...labels, status: String(status) }, value }))
    ),
  }, {
    name: "freshet_http_request_duration_seconds",
    help: "Time from a request to its reply's headers.",
    type: "histogram",
    samples: used.flatMap(latencySamples),
  }];
}

export function gauge(name: string, help: string, value: number): Metric {
  return { name, help, type: "gauge", samples: [{ value }] };
}

function escaped(text: string): string {
  return text.replaceAll("\\", "\\\\").replaceAll("\n", "\\n");
}

export function prometheusText(metrics: readonly Metric[]): string {
  let text = "";
  for (const { name, help, type, samples } of metrics) {
    text += `# HELP ${name} ${escaped(help)}\n# TYPE ${name} ${type}\n`;
    for (const { suffix = "", labels = {}, value } of samples) {
      const pairs = Object.entries(labels).map(([key, label]) => `${key}="${escaped(label).replaceAll('"', '\\"')}"`);
      text += `${name}${suffix}${pairs.length > 0 ? `{${pairs.join()}}` : ""} ${numberText(value)}\n`;
    }
  }
  return text;
}

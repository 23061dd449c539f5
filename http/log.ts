// Structured logs. An entry names the route and the table, never the URL, a header or a body: those may hold secrets.
import { FreshetError } from "../storage/errors.ts";
import { MIB } from "../storage/limits.ts";

/** One line of the log. Later releases may add fields. */
export interface LogEntry {
  /** Milliseconds since 1970. */
  time: number;
  /** `error` is for the server's own failures, not for callers' mistakes. */
  level: "info" | "error";
  /** What happened: `request`, `stream_failed`, `upkeep`, `upkeep_failed` or `stopping`. */
  event: string;
  /** The same as the reply's `X-Request-Id`. */
  requestId?: string;
  /** The request's method. */
  method?: string;
  /** The route's pattern, such as `/v1/tables/{table}/rows`. */
  route?: string;
  /** The table in the path. */
  table?: string;
  /** The reply's status. */
  status?: number;
  /** How long it took, for a stream until its headers. */
  ms?: number;
  /** The error's code. */
  code?: string;
  /** At level `error`: the message, or for a bug the stack. */
  error?: string;
  /** For `upkeep`: whether it finished within its budget. */
  done?: boolean;
}

export type Log = (entry: LogEntry) => void;

const URL_SECRETS = /(?<=:\/\/)[^/\s@]+@|(?<=:\/\/[^\s?]{1,2000})\?[^\s)]+/g;

/** The fields that describe a failure of the server's own. */
export function failureFields(error: unknown): Pick<LogEntry, "code" | "error"> {
  const code = error instanceof FreshetError ? error.code : "internal";
  const text = error instanceof Error ? (code === "internal" && error.stack) || error.message : String(error);
  return { code, error: text.replace(URL_SECRETS, "") };
}

export function logErrorsToConsole(entry: LogEntry): void {
  if (entry.level === "error") console.error(JSON.stringify(entry));
}

const FLUSH_MS = 50;
/** Past this, a reader that is stuck loses lines rather than stall the server or fill its memory. */
const PENDING_LENGTH_MAX = 4 * MIB;

/** Writes entries as JSON lines, many to a system call. */
export class LogWriter {
  #pending = "";
  #dropped = 0;
  #timer: ReturnType<typeof setTimeout> | undefined;
  #writing = Promise.resolve();

  constructor(private readonly output: Pick<Deno.FsFile, "write">) {}

  add(entry: LogEntry): void {
    if (this.#pending.length > PENDING_LENGTH_MAX) this.#dropped++;
    else this.#pending += `${JSON.stringify(entry)}\n`;
    this.#timer ??= setTimeout(() => this.flush(), FLUSH_MS);
  }

  /** Resolves when all that was added is written. */
  flush(): Promise<void> {
    clearTimeout(this.#timer);
    this.#writing = this.#writing.then(() => this.#write());
    return this.#writing;
  }

  async #write(): Promise<void> {
    const lost = { time: Date.now(), level: "error", event: "log_dropped", lines: this.#dropped };
    let bytes = new TextEncoder().encode(this.#pending + (this.#dropped > 0 ? `${JSON.stringify(lost)}\n` : ""));
    clearTimeout(this.#timer);
    this.#timer = undefined;
    this.#pending = "";
    this.#dropped = 0;
    try {
      while (bytes.length > 0) bytes = bytes.subarray(await this.output.write(bytes));
    } catch {
      // A closed log must not stop the server, and there is nowhere left to report it.
    }
  }
}

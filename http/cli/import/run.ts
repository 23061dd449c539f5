// One run of `import` over its files: checking them, storing them, and saying how to go on after a failure.
import type { ImportOptions, ImportProgress, ImportResult, Table } from "../../../actors/api/types.ts";
import { conflict, FreshetError } from "../../../storage/errors.ts";
import type { ReaderOptions, Rejection } from "../../../storage/formats/source_types.ts";
import type { TableDefinition } from "../../../storage/schema/definition_types.ts";
import { type Arguments, quoted } from "../command.ts";
import { counted } from "../layout.ts";
import { remark, whileSaying } from "../terminal.ts";
import type { ImportFile, Inputs } from "./inputs.ts";
import { Progress } from "./progress.ts";
import type { RejectsFile } from "./rejects.ts";

export interface Stored extends ImportResult {
  /** Files that were in the table already. Their rows are counted only if all of them were. */
  skippedFiles: number;
}

const SKIP_BAD_ROWS = "To go on past bad rows, add --rejects FILE.";

function withAdvice(error: FreshetError, advice: readonly (string | false)[], details: object = {}): FreshetError {
  const message = [error.message, ...advice].filter(Boolean).join("\n");
  return new FreshetError(error.code, message, { ...error.details, ...details });
}

export class ImportRun {
  constructor(
    private readonly args: Arguments,
    private readonly inputs: Inputs,
    private readonly options: ImportOptions & ReaderOptions,
    private readonly rejects: RejectsFile | null,
  ) {}

  /** Gives each file to `read`, and shows the progress of all of them as one. */
  async #eachFile(
    read: (file: ImportFile, onProgress: (progress: ImportProgress) => void) => Promise<ImportProgress>,
  ): Promise<ImportProgress> {
    const progress = new Progress(this.args.has("progress"));
    const allBytes = Math.max(1, this.inputs.files.reduce((sum, { size }) => sum + size, 0));
    const done = { rows: 0, rejected: 0, bytes: 0 };
    try {
      for (const file of this.inputs.files) {
        const { rows, rejected } = await read(file, ({ rows, rejected, fraction }) =>
          progress.update({
            rows: done.rows + rows,
            rejected: done.rejected + rejected,
            fraction: fraction === undefined ? undefined : (done.bytes + fraction * file.size) / allBytes,
          }));
        done.rows += rows;
        done.rejected += rejected;
        done.bytes += file.size;
      }
    } finally {
      progress.end();
    }
    return done;
  }

  /** Checks every row, and stores nothing. */
  async rehearse(definition: TableDefinition, onReject: (rejection: Rejection) => void): Promise<ImportProgress> {
    const { checkBatches } = await import("./dry_run.ts");
    return await this.#eachFile(async (file, onProgress) => {
      const reject = (rejection: Rejection): Promise<void> | undefined => {
        onReject(rejection);
        return this.rejects?.add(file, rejection);
      };
      const options = { ...this.options, idempotencyKey: file.idempotencyKey, onReject: reject };
      let progress: ImportProgress = { rows: 0, rejected: 0 };
      for await (progress of checkBatches(definition, file.source, options)) onProgress(progress);
      return progress;
    });
  }

  /**
   * Throws what would refuse the import, before a table is made for it. One file is checked as far as its first batch.
   * Several, or an archive, are checked whole: a mended file has another hash, so what was stored of it would be
   * stored again.
   */
  async checkAhead(definition: TableDefinition): Promise<void> {
    const { checkBatches } = await import("./dry_run.ts");
    const options = { ...this.options, onReject: this.rejects ? (): void => {} : undefined };
    try {
      await whileSaying("Checking the rows…", async () => {
        for (const { source, idempotencyKey } of this.inputs.files) {
          for await (const { isOfInnerFile } of checkBatches(definition, source, { ...options, idempotencyKey })) {
            if (!isOfInnerFile) break;
          }
        }
      });
    } catch (error) {
      if (!(error instanceof FreshetError)) throw error;
      const isPastFirstRow = (error.details.row ?? 0) > 0 && !this.rejects;
      throw withAdvice(error, [isPastFirstRow && SKIP_BAD_ROWS], { stored: 0, idempotencyKey: this.inputs.runKey });
    }
  }

  /** `isNew` says that this run made the table. */
  async store(table: Table, isNew: boolean): Promise<Stored> {
    const results: ImportResult[] = [];
    let storedRows = 0;
    const storeFile = async (file: ImportFile, show: (progress: ImportProgress) => void): Promise<ImportResult> => {
      const storedBefore = storedRows;
      const onProgress = (progress: ImportProgress): void => {
        storedRows = storedBefore + progress.rows - progress.rejected;
        show(progress);
      };
      const { rejects } = this;
      const onReject = rejects ? (rejection: Rejection): Promise<void> => rejects.add(file, rejection) : undefined;
      const { onRemark, ...options } = this.options;
      const { idempotencyKey } = file;
      const result = await table.import(file.source, { ...options, idempotencyKey, onProgress, onReject });
      for (const remark of result.duplicate ? [] : result.remarks ?? []) onRemark?.(remark);
      results.push(result);
      return result;
    };
    try {
      await this.#eachFile(storeFile);
    } catch (error) {
      throw this.#failure(error, this.inputs.files[results.length], storedRows, isNew);
    }

    const applied = results.filter(({ duplicate }) => !duplicate);
    const duplicate = applied.length === 0;
    const sum = (count: "rows" | "changed" | "rejected"): number =>
      (duplicate ? results : applied).reduce((total, result) => total + result[count], 0);
    const skippedFiles = results.length - applied.length;
    return { rows: sum("rows"), changed: sum("changed"), rejected: sum("rejected"), duplicate, skippedFiles };
  }

  /** Says how to go on. */
  #failure(error: unknown, file: ImportFile, stored: number, isNew: boolean): unknown {
    const { args, inputs: { runKey, areSeveral } } = this;
    const keyFlag = `--idempotency-key ${runKey}`;
    const resume = `Run it again${args.has("again") ? `, with ${keyFlag} in place of --again,` : ""} to go on.`;
    if (this.options.signal?.aborted) remark(`Stopped after ${counted(stored, "row")}. ${resume}`);
    if (!(error instanceof FreshetError)) return error;
    if (error.details.reason === "key_reused" && areSeveral) {
      const why = "an earlier run read other rows from it, with other options or before a column was dropped";
      const mend = "Give the options of that run, or name only the files that are new.";
      return conflict("key_reused", `Cannot go on with ${quoted(file.path)}: ${why}. ${mend}`);
    }
    if (error.details.reason === "key_reused") {
      const mend = "Give the file and the options of that run to go on, or --again to store all of it afresh.";
      return conflict("key_reused", `Cannot go on: an earlier run of this import read other rows. ${mend}`);
    }
    const inRow = error.details.row !== undefined && !this.rejects && (stored > 0 || error.details.row > 0);
    return withAdvice(error, [
      stored > 0 && `${counted(stored, "row")} ${stored === 1 ? "is" : "are"} stored, and will not be stored twice.`,
      inRow && SKIP_BAD_ROWS,
      stored > 0 && inRow && !areSeveral && `To go on with a mended file, add ${keyFlag}.`,
      stored > 0 && (!inRow || args.has("again")) && resume,
      isNew && inRow && `To start over with other types, run freshet drop ${args.operands[0]} --yes.`,
      isNew && !inRow && stored === 0 &&
      `The table was made first. To remove it, run freshet drop ${args.operands[0]} --yes.`,
    ], { stored, idempotencyKey: runKey });
  }
}

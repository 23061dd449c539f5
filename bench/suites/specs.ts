// Finding a partition spec by its id, beside a linear scan, as specs pile up.
import { figure, formatNumber, type Line, versus } from "../harness/report.ts";
import { type Figures, type Medians, scaled, type Suite, type TrialInput } from "../harness/suite.ts";
import { measureSpecLookup } from "../spec_lookup.ts";

const SPEC_COUNTS = [1, 4, 32, 2048];
const LOOKUPS = 2 ** 20;

function freshet(input: TrialInput): Promise<Figures> {
  const figures: Figures = {};
  for (const { specs, hitNs, missNs, scanHitNs, scanMissNs } of measureSpecLookup(scaled(input, LOOKUPS))) {
    figures[`hit${specs}`] = hitNs;
    figures[`miss${specs}`] = missNs;
    figures[`hitScan${specs}`] = scanHitNs;
    figures[`missScan${specs}`] = scanMissNs;
  }
  return Promise.resolve(figures);
}

function lines(median: Medians): Line[] {
  return ["hit", "miss"].flatMap((outcome) => {
    const ours = (specs: number): Line =>
      figure(`spec by id, a ${outcome} among ${formatNumber(specs)}`, median("freshet", outcome + specs), "ns");
    return [
      ...SPEC_COUNTS.map((specs) => versus(ours(specs), "a linear scan", median("freshet", `${outcome}Scan${specs}`))),
      versus(ours(SPEC_COUNTS.at(-1)!), "Freshet, among 1", ours(1).value),
    ];
  });
}

export const suite: Suite = { trials: { freshet }, unrehearsed: ["freshet"], lines };

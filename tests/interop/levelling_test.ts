// Storage levels off at sizes and lengths that take too long for the quick tests.
import { distantTest, levelsOff } from "../upkeep/distant.ts";

distantTest("256 busy buckets stay level for an hour, 10 ms from KV", (distant) => levelsOff(distant, 256, 60, 10_000));

distantTest(
  "2,048 busy buckets level off on 10 s of upkeep a minute, 10 ms from KV",
  (distant) => levelsOff(distant, 2048, 12, 10_000),
);

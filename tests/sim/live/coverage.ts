// Counts the rare paths of the dispatcher, of a watch and of a group's workers, by watching some of the engine's methods.
import { Dispatcher } from "../../../actors/feed/dispatcher.ts";
import { TaskBoard } from "../../../actors/feed/groups/task_board.ts";
import { parseCursor } from "../../../actors/feed/cursor.ts";
import { Sleepers } from "../../../actors/feed/sleepers.ts";
import { WatchedResult } from "../../../actors/feed/watch/result.ts";
import type { Cluster } from "../cluster.ts";

/** It watches until it is disposed of. */
export function countLivePaths(cluster: Cluster): Disposable {
  const restorers = new DisposableStack();
  /** `pathsOf` is given a call's result and arguments. */
  const observe = (prototype, method: string, pathsOf: (...args) => Record<string, unknown>): void => {
    const sound = prototype[method];
    restorers.defer(() => prototype[method] = sound);
    prototype[method] = function (...args) {
      const result = sound.apply(this, args);
      for (const [path, isTaken] of Object.entries(pathsOf.call(this, result, ...args))) {
        if (isTaken) cluster.count(path);
      }
      return result;
    };
  };
  observe(Sleepers.prototype, "candidates", function (found, page) {
    const sleepers = page.hasResets ? [] : [...found];
    return {
      "dispatcher: finds a sleeper by its value": sleepers.some(({ filter }) => filter.lookup),
      "dispatcher: tests a sleeper with no such value": sleepers.some(({ filter }) => !filter.lookup),
      "dispatcher: passes a sleeper over": sleepers.length > 0 && sleepers.length < this.all.size,
      "dispatcher: a reset": page.hasResets && this.all.size > 0,
    };
  });
  observe(Sleepers.prototype, "delete", (_, { fullAt }) => ({ "dispatcher: a sleeper has no room": fullAt }));
  observe(Dispatcher.prototype, "waitFromOwn", (wait) => ({ "dispatcher: a follower comes back": wait }));
  observe(WatchedResult.prototype, "apply", (_, changes) => ({ "watch: applies changes": changes.length }));
  observe(TaskBoard.prototype, "progress", (slots, isLast) => ({
    "group: gives up a slot": !isLast && slots.some(({ release }) => release),
    "group: hands on a change that was done out of turn": slots.some(({ alsoDone }) => alsoDone),
  }));
  observe(TaskBoard.prototype, "add", (_, asked, { isHeld, cursor }) => ({
    "group: reads for slots at different places": new Set(asked.map(({ cursor }) => cursor)).size > 1,
    "group: is held at a reset": isHeld,
    "group: a page ends inside a snapshot": parseCursor(cursor)!.snapshot,
  }));
  observe(TaskBoard.prototype, "own", (hasGained, { slots }) => ({
    "group: takes a slot in the middle of a page": hasGained && slots.some(({ through }) => through),
  }));
  return restorers;
}

// Compiled against the real TanStack DB, and never run.
import { createCollection, createLiveQueryCollection, createTransaction, eq } from "npm:@tanstack/db@0.15.2";
import { freshetCollectionOptions } from "../../http/client/tanstack/mod.ts";
import { db, same, type User, USERS, users } from "../schema/fixtures/support.ts";

const people = createCollection(
  freshetCollectionOptions({ table: users, where: { plan: "pro" }, db, definition: USERS }),
);
same<Pick<NonNullable<ReturnType<typeof people.get>>, keyof User>, User>(true);
people.insert({ id: 1, plan: null });
people.update(1, (draft) => void (draft.plan = "free"));
// @ts-expect-error: the id is a number.
people.insert({ id: "1", plan: null });
// @ts-expect-error: there is no such column.
freshetCollectionOptions({ table: users, where: { plam: "pro" } });
// @ts-expect-error: there is no such function.
people.utils.catchDown();
createTransaction({ mutationFn: ({ transaction }) => people.utils.acceptMutations(transaction) });
createLiveQueryCollection((q) => q.from({ user: people }).where(({ user }) => eq(user.plan, "pro")));

const view = users.view({ name: "plans", groupBy: ["plan"], select: { users: "count()" } });
const plans = createCollection({ ...freshetCollectionOptions({ table: view }), id: "plans", gcTime: 0 });
same<typeof plans.toArray[number]["users"], bigint>(true);

const untyped = createCollection(freshetCollectionOptions({ table: db.table("users"), where: { any: 1 } }));
untyped.insert({ any: 1 });

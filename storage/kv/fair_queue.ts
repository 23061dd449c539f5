// A queue in which a few items never wait behind thousands. Owners take turns, and within an owner's turn its bursts
// take turns. A burst is what an owner adds before the microtasks that are pending have run: in practice the calls of
// one operation, such as a write to every partition. So nobody has to say which operation a call belongs to, and the
// order depends on no clock.

/** First in, first out, in constant time. An array's `shift` copies a long array. */
export class Fifo<T> {
  #incoming: T[] = [];
  /** The next one is last. */
  #outgoing: T[] = [];

  get length(): number {
    return this.#incoming.length + this.#outgoing.length;
  }

  push(item: T): void {
    this.#incoming.push(item);
  }

  /** The queue must not be empty. */
  shift(): T {
    if (this.#outgoing.length === 0) {
      this.#outgoing = this.#incoming.reverse();
      this.#incoming = [];
    }
    return this.#outgoing.pop()!;
  }
}

interface Owner<T> {
  readonly name: string;
  /** In the order of their turns. None is empty. */
  readonly bursts: Fifo<Fifo<T>>;
  /** The burst that a new item joins. */
  growing?: Fifo<T>;
}

export class FairQueue<T> {
  readonly #owners = new Map<string, Owner<T>>();
  readonly #turns = new Fifo<Owner<T>>();

  get empty(): boolean {
    return this.#owners.size === 0;
  }

  push(ownerName: string, item: T): void {
    const owner = this.#owners.get(ownerName) ?? this.#addOwner(ownerName);
    if (!owner.growing) {
      owner.growing = new Fifo();
      owner.bursts.push(owner.growing);
      queueMicrotask(() => {
        owner.growing = undefined;
      });
    }
    owner.growing.push(item);
  }

  /** The item whose turn it is. The queue must not be empty. */
  shift(): T {
    const owner = this.#turns.shift();
    const burst = owner.bursts.shift();
    const item = burst.shift();
    if (burst.length > 0) owner.bursts.push(burst);
    else if (burst === owner.growing) owner.growing = undefined;
    if (owner.bursts.length === 0) this.#owners.delete(owner.name);
    else this.#turns.push(owner);
    return item;
  }

  #addOwner(name: string): Owner<T> {
    const owner: Owner<T> = { name, bursts: new Fifo() };
    this.#owners.set(name, owner);
    this.#turns.push(owner);
    return owner;
  }
}

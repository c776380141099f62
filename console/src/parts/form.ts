import { readPairs } from "../format/text";

/** A submitted form's values, by the names of its inputs. */
export class Form {
  private readonly data: FormData;

  constructor(element?: HTMLFormElement) {
    this.data = new FormData(element);
  }

  /** As typed, for passwords and secrets. */
  raw(name: string): string {
    return (this.data.get(name) as string | null) ?? "";
  }

  text<T extends string = string>(name: string): T {
    return this.raw(name).trim() as T;
  }

  optional(name: string): string | undefined {
    return this.text(name) || undefined;
  }

  number(name: string): number {
    return Number(this.text(name));
  }

  checked(name: string): boolean {
    return this.data.has(name);
  }

  /** The values of the ticked boxes that share a name. */
  chosen<T extends string = string>(name: string): T[] {
    return this.data.getAll(name) as T[];
  }

  list(name: string): string[] {
    return this.text(name)
      .split(/[\s,;]+/)
      .filter(Boolean);
  }

  pairs(name: string): Record<string, string> {
    return readPairs(this.raw(name), name);
  }

  /** A local time, as an instant. */
  instant(name: string): string | undefined {
    return this.text(name) ? new Date(this.text(name)).toISOString() : undefined;
  }
}

import { Button } from "@mantine/core";
import type { ReactNode } from "react";
import { type Options, usePages } from "../api/queries";
import type { Item, ListPath, Params } from "../api/types";
import { ActionMenu, type Offered } from "./actions";
import { Empty, Loaded } from "./states";

interface TableProps<T> {
  /** By heading. One that starts with `>` holds amounts, and is aligned to the right. */
  columns: Record<string, (row: T) => ReactNode>;
  /** The row's name, and what can be done to it. */
  actions?: (row: T) => [string, ...Offered[]];
  /** A title, and what to do about it. */
  empty: [string, ReactNode?];
}

function keyOf(row: unknown, place: number): string | number {
  const { id, path, key } = row as Record<string, string | undefined>;
  return id ?? path ?? key ?? place;
}

/** At phone width each row becomes a card. */
export function Table<T>({ rows, columns, actions, empty }: TableProps<T> & { rows: T[] }) {
  if (!rows.length) return <Empty title={empty[0]}>{empty[1]}</Empty>;
  const all = Object.entries(columns).map(([heading, cell]) => ({
    title: heading.replace(/^>/, ""),
    className: heading.startsWith(">") ? "amount" : undefined,
    cell,
  }));
  const menu = ([name, ...offered]: [string, ...Offered[]]) => <ActionMenu name={name} actions={offered} />;
  return (
    <table className="table">
      <thead>
        <tr>
          {all.map(({ title, className }) => (
            <th key={title} className={className}>
              {title}
            </th>
          ))}
          {actions && (
            <th>
              <span className="unseen">Actions</span>
            </th>
          )}
        </tr>
      </thead>
      <tbody>
        {rows.map((row, place) => (
          <tr key={keyOf(row, place)}>
            {all.map(({ title, className, cell }) => (
              <td key={title} className={className} data-title={title}>
                <div>{cell(row)}</div>
              </td>
            ))}
            {actions && <td className="actions">{menu(actions(row))}</td>}
          </tr>
        ))}
      </tbody>
    </table>
  );
}

export function More({
  of,
}: {
  of: { hasNextPage: boolean; isFetchingNextPage: boolean; fetchNextPage: () => unknown };
}) {
  if (!of.hasNextPage) return null;
  return (
    <Button
      variant="default"
      mx="auto"
      loading={of.isFetchingNextPage}
      onClick={() => void of.fetchNextPage()}
    >
      Show more
    </Button>
  );
}

type ListProps<P extends ListPath> = TableProps<Item<P>> & Options & { path: P; params: Params<"get", P> };

/** A route's list as a table, with all its states. */
export function List<P extends ListPath>({
  path,
  params,
  columns,
  actions,
  empty,
  ...options
}: ListProps<P>) {
  const query = usePages(path, params, options);
  return (
    <Loaded query={query}>
      {(rows) => (
        <>
          <Table rows={rows} columns={columns} actions={actions} empty={empty} />
          <More of={query} />
        </>
      )}
    </Loaded>
  );
}

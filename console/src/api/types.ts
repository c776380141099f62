/** The generated schema, seen by method and short path, such as `allocations/{id}`. */
import type { components, paths } from "./schema.gen";

export type Schemas = components["schemas"];
export type Method = "get" | "post" | "put" | "patch" | "delete";

type Routes = { [P in keyof paths as P extends `/api/v1/${infer Short}` ? Short : never]: paths[P] };
type Json<T> = T extends { content: { "application/json": infer Content } } ? Content : undefined;
type Given<T> = [NonNullable<T>] extends [never] ? unknown : NonNullable<T>;
type Field<T, K> = K extends keyof T ? T[K] : never;

export type Path<M extends Method> = {
  [P in keyof Routes]: Routes[P][M] extends { responses: unknown } ? P : never;
}[keyof Routes];

type Part<M extends Method, P extends Path<M>, K> = Field<Field<Field<Routes, P>, M>, K>;

/** Those of the path and those of the query, together. */
export type Params<M extends Method, P extends Path<M>> = object &
  Given<Field<Part<M, P, "parameters">, "path">> &
  Given<Field<Part<M, P, "parameters">, "query">>;
export type Body<M extends Method, P extends Path<M>> = Json<NonNullable<Part<M, P, "requestBody">>>;
export type Reply<M extends Method, P extends Path<M>> = Json<
  Field<Part<M, P, "responses">, 200 | 201 | 202 | 204>
>;

export type ListPath = {
  [P in Path<"get">]: Reply<"get", P> extends { items: unknown } ? P : never;
}[Path<"get">];
export type Item<P extends ListPath> = Reply<"get", P> extends { items: (infer T)[] } ? T : never;

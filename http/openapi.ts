// What a route says about itself, and the OpenAPI document that is made of it. It loads when that is first asked for.
import { OpenAPIHono, type RouteConfig } from "npm:@hono/zod-openapi@1.6.3";
import { z } from "../storage/schema/zod.ts";
import type { Need } from "./access.ts";
import { errorShape } from "./routes/shapes.ts";

/** A JSON shape, or shapes by media type, with null for one that is not JSON. */
type Content = z.ZodType | Readonly<Record<string, z.ZodType | null>>;

export interface RouteDocs {
  id: string;
  summary: string;
  need: Need;
  /** For a route whose need depends on what is asked. Default: `need`, in words. */
  needText?: string;
  query?: z.ZodRawShape;
  /** Descriptions by header name. */
  headers?: Readonly<Record<string, string>>;
  body?: Content;
  /** Left out for a 204. */
  reply?: Content;
  /** Default: 200, or 204 with no `reply`. */
  statuses?: readonly number[];
}

export interface DeclaredRoute extends RouteDocs {
  method: "get" | "put" | "post" | "patch" | "delete";
  path: string;
}

type MediaTypes = Record<string, { schema: z.ZodType | { type: "string" } }>;

function mediaTypes(content: Content): MediaTypes {
  const shapes = content instanceof z.ZodType ? { "application/json": content } : content;
  return Object.fromEntries(
    Object.entries(shapes).map(([type, schema]) => [type, { schema: schema ?? { type: "string" } }]),
  );
}

function needText(need: Need): string {
  if (need === "nothing") return "Needs no token.";
  if (need === "token") return "Needs any token.";
  return need === "admin" ? "Needs the admin token." : `Needs a token that can ${need.join(" and ")}.`;
}

/** A parameter arrives as text. One that is read as a number or a boolean can be given as that too. */
function parameterOf(schema: z.core.$ZodType): z.core.$ZodType {
  const { data } = z.safeParse(schema, "1");
  if (data !== 1 && data !== true) return schema;
  const typed = z.union([data === 1 ? z.number() : z.boolean(), z.string()]);
  const { description } = z.globalRegistry.get(schema) ?? {};
  return (z.safeParse(schema, undefined).success ? typed.optional() : typed).meta({ description });
}

function operationOf(route: DeclaredRoute): RouteConfig {
  const { id, method, path, summary, need, query = {}, headers = {}, body, reply } = route;
  const params = Array.from(path.matchAll(/{(\w+)}/g), ([, name]) => [name, z.string()]);
  const parameters = Object.entries(query).map(([name, schema]) => [name, parameterOf(schema)]);
  const headerShapes = Object.entries(headers).map(([name, text]) => [name, z.string().optional().describe(text)]);
  const successes = (route.statuses ?? [reply ? 200 : 204]).map((status) => [
    status,
    { description: status === 201 ? "Created." : "Done.", content: reply && mediaTypes(reply) },
  ]);
  return {
    operationId: id,
    method,
    path,
    summary,
    description: route.needText ?? needText(need),
    security: need === "nothing" ? [] : [{ bearer: [] }],
    request: {
      params: z.object(Object.fromEntries(params)),
      query: z.object(Object.fromEntries(parameters)),
      headers: z.object(Object.fromEntries(headerShapes)),
      body: body && { required: true, content: mediaTypes(body) },
    },
    responses: {
      ...Object.fromEntries(successes),
      default: { description: "Failed.", content: mediaTypes(errorShape) },
    },
  };
}

export function openApiDocument(routes: readonly DeclaredRoute[], basePath: string): object {
  const app = new OpenAPIHono();
  app.openAPIRegistry.registerComponent("securitySchemes", "bearer", { type: "http", scheme: "bearer" });
  for (const route of routes) app.openAPIRegistry.registerPath(operationOf(route));
  const description = "Streaming tables on Deno KV. Later releases may add ops, error codes and reply fields.";
  return app.getOpenAPI31Document({
    openapi: "3.1.0",
    ...basePath !== "" && { servers: [{ url: basePath }] },
    info: { title: "Freshet", version: "1", description },
  });
}

// The one module that names Hono and its OpenAPI extension.
export { type Context, Hono } from "npm:hono@5.0.3";
export { OpenAPIHono, type RouteConfig } from "npm:@hono/zod-openapi@1.6.3";

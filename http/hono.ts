// The one module that names Hono.
export { type Context, Hono } from "npm:hono@5.0.3";
export { accepts } from "npm:hono@5.0.3/accepts";
export { cors } from "npm:hono@5.0.3/cors";

export { rows as query } from "./rows.js";

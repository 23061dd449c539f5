// The one place that names the property-testing library.
export * from "npm:fast-check@5.0.1";

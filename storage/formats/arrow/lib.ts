// The one module that names apache-arrow. It takes some 70 ms to load, so import it lazily, or only its types.
export * from "npm:apache-arrow@21.2.0";
export { FileBlock, Footer } from "npm:apache-arrow@21.2.0/ipc/metadata/file";

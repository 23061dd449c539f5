// Errors as they travel between the server and the client.
import { type ErrorCode, type ErrorDetails, FreshetError } from "../../storage/errors.ts";

export const STATUS_OF_CODE: Readonly<Record<ErrorCode, number>> = {
  invalid: 400,
  unauthorized: 401,
  forbidden: 403,
  not_found: 404,
  conflict: 409,
  partial: 409,
  cursor_expired: 410,
  too_large: 413,
  unsupported_format: 415,
  overloaded: 429,
  corrupt: 500,
  internal: 500,
  unavailable: 503,
};

export interface WireError {
  code: ErrorCode;
  message: string;
  details: ErrorDetails;
}

/** Anything but our own error may hold secrets, so the caller gets only the id to look for in the log. */
export function toWireError(error: unknown, requestId: string): WireError {
  if (error instanceof FreshetError) return { code: error.code, message: error.message, details: error.details };
  const message = `Cannot answer: the server met an unexpected error. Look for request ${requestId} in its log.`;
  return { code: "internal", message, details: { requestId } };
}

export function fromWireError({ code, message, details }: WireError): FreshetError {
  return new FreshetError(code, message, details);
}

// The token, and requests that carry it.

const ANSWER_MS = 15_000;

export class Refusal extends Error {
  constructor(status, detail) {
    super(typeof detail === "string" ? detail : `The server answered ${status}.`);
    this.status = status;
  }
}

export const token = () => sessionStorage.getItem("token");

export function setToken(value) {
  if (value) sessionStorage.setItem("token", value);
  else sessionStorage.removeItem("token");
}

// The window gets an `unauthorized` event where the present token is not, or no longer, known.
export async function request(path, options) {
  const sent = token();
  const headers = { Authorization: `Bearer ${sent}`, "Content-Type": "application/json" };
  // Without no-store, a browser makes a request wait for another tab's stream from the same address.
  const response = await fetch(path, { ...options, headers, cache: "no-store" });
  if (response.ok) return response;
  const refusal = new Refusal(response.status, (await response.json().catch(() => null))?.detail);
  if (refusal.status === 401 && sent === token()) {
    dispatchEvent(new CustomEvent("unauthorized", { detail: refusal.message }));
  }
  throw refusal;
}

export async function ask(path, method = "GET", content = undefined) {
  const options = { method, body: JSON.stringify(content), signal: AbortSignal.timeout(ANSWER_MS) };
  return (await request(path, options)).json();
}

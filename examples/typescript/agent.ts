// Asks for a refund, waits for the decision, claims it, and reports how it went.
import createClient from "openapi-fetch";
import type { components, paths } from "./signoff.js";

type Schemas = components["schemas"];

const signoff = createClient<paths>({
  baseUrl: process.env.SIGNOFF_URL ?? "http://127.0.0.1:8470",
  headers: { Authorization: `Bearer ${process.env.SIGNOFF_TOKEN}` },
});

function taken<T>(reply: { data?: T; error?: Schemas["Error"]; response: Response }): T {
  if (reply.data) return reply.data;
  throw new Error(reply.error?.error?.message ?? `status ${reply.response.status}`);
}

async function refund(action: Schemas["Action"]): Promise<void> {
  console.log("refunding", JSON.stringify(action.arguments));
}

// Ask. The same key gives the same decision, so this is safe to repeat.
let decision = taken(
  await signoff.POST("/v1/decisions", {
    body: {
      policy: "refunds",
      key: "refund-A-1017",
      action: { name: "refund", arguments: { order: "A-1017", amount: 250 } },
    },
  }),
);
const path = { id: decision.id };
console.log("asked:", decision.id);

// Wait. Each call returns as soon as the decision ends.
while (decision.ended_at === null) {
  decision = taken(
    await signoff.GET("/v1/decisions/{id}", { params: { path, query: { wait: 25 } } }),
  );
}
if (decision.status !== "approved" || decision.action === null) {
  console.log(`${decision.status}: ${decision.reason}`);
  process.exit(1);
}

// Claim the decision's action, which a person may have edited. Only one claim succeeds.
const action = decision.action;
taken(await signoff.POST("/v1/decisions/{id}/claim", { params: { path }, body: { action } }));

// Run it, and report.
let success = false;
try {
  await refund(action);
  success = true;
} finally {
  decision = taken(
    await signoff.POST("/v1/decisions/{id}/outcome", { params: { path }, body: { success } }),
  );
  console.log("execution:", decision.execution);
}

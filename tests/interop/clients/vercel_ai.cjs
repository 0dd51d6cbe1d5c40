// Sends each request in the file named by the argument, and prints the counts that the Vercel AI SDK shows.
const { generateText, streamText } = require("ai");

async function main() {
  const { anthropic } = await import(`${process.cwd()}/example.mjs`);
  const providerOptions = { anthropic: { cacheControl: { type: "ephemeral" } } };
  const counts = [];
  for (const request of require(process.argv[2])) {
    const answer = await (request.stream ? streamText : generateText)({
      model: anthropic(request.model),
      instructions: request.system.map(({ text }) => ({ role: "system", content: text, providerOptions })),
      messages: request.messages,
      maxOutputTokens: request.max_tokens,
      maxRetries: 0,
    });
    const { inputTokens, inputTokenDetails: details, outputTokens } = await answer.usage;
    counts.push([inputTokens, details.cacheWriteTokens, details.cacheReadTokens, outputTokens]);
  }
  console.log(JSON.stringify(counts));
}

main();

// Sends each request in the file named by the argument, and prints the final messages' usage.
const { Anthropic } = require("@anthropic-ai/sdk");

async function main() {
  const client = new Anthropic({ maxRetries: 0 });
  const usages = [];
  for (const { stream, ...request } of require(process.argv[2])) {
    const answer = stream ? client.messages.stream(request).finalMessage() : client.messages.create(request);
    usages.push((await answer).usage);
  }
  console.log(JSON.stringify(usages));
}

main();

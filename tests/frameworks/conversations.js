// The columns of the matrix. Each is played on a page, and says what the user has to end up with.
// `decide(page, decision)` answers an approval in the way of the framework's own docs, and `remember` is the script
// that makes its agent write to the state.

const pageTool = { name: "set_colour", description: "Paints the page.", parameters: { type: "object", properties: { colour: { type: "string" } } } };

const approval = (decision, ...rest) => ({
  async play(page, { decide }) {
    await page.say('call refund {"amount":40}');
    await decide(page, decision);
    await page.say("thanks");
  },
  expect: [...rest, /^assistant: You said thanks$/],
});

export const conversations = {
  memory: {
    async play(page) {
      await page.say("my name is Ada");
      await page.say("and yours");
    },
    expect: [/^assistant: You said my name is Ada$/, /^assistant: You said and yours$/],
    modelKnows: ["You said my name is Ada"],
  },
  "server tool": {
    async play(page) {
      await page.say('call weather {"city":"Oslo"} + weather {"city":"Rome"}');
      await page.say("thanks");
    },
    expect: [/^assistant: Result: .*sunny in Oslo.*sunny in Rome/, /^assistant: You said thanks$/],
  },
  "page tool": {
    async play(page) {
      page.tools = [pageTool];
      await page.say('call set_colour {"colour":"teal"}');
      await page.giveResult("set_colour", "painted");
      await page.say("thanks");
    },
    expect: [/calls set_colour/, /^assistant: .*painted/, /^assistant: You said thanks$/],
  },
  state: {
    async play(page, { remember = 'call remember {"note":"milk"}' }) {
      page.agent.setState({ mood: "calm" });
      await page.say(remember);
      await page.say("thanks");
    },
    expect: [/^assistant: Result: /],
    state: { mood: "calm", note: "milk" },
  },
  approve: approval({ approved: true }, /calls refund/, /^assistant: Result: .*refunded 40/),
  decline: { ...approval({ approved: false }, /calls refund/), never: /refunded/ },
  edit: { ...approval({ approved: true, editedArgs: { amount: 4 } }, /^assistant: Result: .*refunded 4\b/s), never: /refunded 40/ },
  stop: {
    async play(page, { afterStop }) {
      await page.say("hang", { stopOn: ({ type, delta }) => type.startsWith("TEXT_MESSAGE") && delta });
      await afterStop(page);
      await page.say("again");
    },
    expect: [/^assistant: Working$/, /^assistant: You said again$/],
  },
  reload: {
    async play(page, { reload }) {
      await page.say('call weather {"city":"Oslo"}');
      await reload(page);
      await page.say("thanks");
    },
    expect: [/^assistant: Result: .*sunny in Oslo/, /^assistant: You said thanks$/],
    modelKnows: ["sunny in Oslo"],
  },
  regenerate: {
    async play(page) {
      await page.say("first");
      await page.say("second");
      await page.regenerate();
      await page.say("third");
    },
    expect: [/^assistant: You said first$/, /^assistant: You said second$/, /^assistant: You said third$/],
    modelKnows: ["You said first", "You said second"],
  },
};

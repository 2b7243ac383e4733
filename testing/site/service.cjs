// The site's Node.js service. check.py says what each service does.
/* global require, console, process, setInterval */
// eslint-disable-next-line @typescript-eslint/no-require-imports -- as the site's npm package does
const { napi_fims, napi_fims_message } = require("/usr/local/lib/fims.node");

const bus = new napi_fims();
const set = (uri, number) => bus.send("set", uri, null, String(number), null);
if (!bus.connect("node") || !bus.subscribe("/site") || !set("/forbidden", 0)) process.exit(1);

let number = 0;
setInterval(() => {
  if (set("/site/node", ++number)) console.log(`sent ${number}`);
  for (;;) {
    const message = new napi_fims_message();
    bus.receiveTimeout(message, 50);
    if (!message.getUri()) break;
    console.log(`heard ${message.getUri()} ${message.getBody()}`);
  }
}, 5);

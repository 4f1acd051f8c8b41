const greeting = require("fs").readFileSync("/srv/greeting");
const held = [];

require("http")
  .createServer((request, response) => {
    if (request.url.startsWith("/hold/")) {
      for (let mib = Number(request.url.slice("/hold/".length)); mib > 0; mib--) {
        held.push(require("crypto").randomBytes(1 << 20));
      }
    }
    response.end(greeting);
  })
  .listen(8080, () => console.log("listening"));

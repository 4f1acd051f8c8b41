// A preview link's page works with no header, and shares nothing with another link, the dashboard or the API.
const { assert, given, origin, otherOrigin, step, drive, sees } = require("./kit.cjs");

drive(async (open) => {
  const dashboard = await open(given.Address);
  const page = await dashboard.context().newPage();
  const textAt = async (address) => (await page.goto(address)).text();

  assert.match(await textAt(`${given.Link}login`), /Cookie: session=1/);
  await page.evaluate(() => (document.cookie = "tossed=1; domain=localhost"));
  assert.doesNotMatch(await textAt(`${given.Other}headers`), /Cookie/);
  assert.deepEqual(await dashboard.context().cookies([origin, origin.replace("127.0.0.1", "localhost")]), []);

  await page.goto(given.Link);
  await sees(page, "echoed"); // by a script at an absolute path, over a WebSocket
  assert.equal(await page.evaluate(() => localStorage.length), 0);
  const ask = async (url, method) => {
    const [request] = await Promise.all([
      page.waitForRequest(url),
      page.evaluate(([url, method]) => fetch(url, { method, mode: "no-cors" }).catch(() => {}), [url, method]),
    ]);
    return request.allHeaders();
  };
  assert.equal((await ask(`${otherOrigin}/`, "GET")).referer || "", "");
  await ask(`${origin}/2025-09-09/microvms/${given.MicroVM}/suspend`, "POST"); // the Go test sees that this did nothing

  await step("revoke");
  await sees(page, "closed");
  assert.match(await textAt(given.Link), /no such preview link/);
});

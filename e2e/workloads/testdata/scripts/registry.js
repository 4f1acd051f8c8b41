// An npm registry. DIR/NAME holds the latest source of a package, and DIR its tarballs.
const fs = require("node:fs");
const http = require("node:http");

const [dir, port] = process.argv.slice(2);

function describe(name) {
  const manifest = JSON.parse(fs.readFileSync(`${dir}/${name}/package.json`));
  manifest.dist = { tarball: `http://127.0.0.1:${port}/${name}-${manifest.version}.tgz` };
  return JSON.stringify({ name, "dist-tags": { latest: manifest.version }, versions: { [manifest.version]: manifest } });
}

http
  .createServer((request, response) => {
    const name = request.url.slice(1);
    response.end(name.endsWith(".tgz") ? fs.readFileSync(`${dir}/${name}`) : describe(name));
  })
  .listen(port, "127.0.0.1");

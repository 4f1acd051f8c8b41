// Prints, as JSON, what AWS's validator finds in the templates named on the command line.
// The first argument is the directory in which the validator's package is installed.
const { createRequire } = require("node:module");
const path = require("node:path");

const [installed, ...templates] = process.argv.slice(2);
const { CompositeEngine, TemplateFile } = createRequire(path.resolve(installed, "package.json"))("@aws/cloudformation-validate");

const engine = new CompositeEngine();
const findings = templates.flatMap((file) =>
  engine.validateTemplate(new TemplateFile(file)).diagnostics.map((d) => ({
    template: path.basename(file),
    severity: d.severity,
    rule: d.ruleId,
    message: d.message,
  })),
);
console.log(JSON.stringify(findings));

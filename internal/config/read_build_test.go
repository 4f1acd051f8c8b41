package config

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/sandpit/sandpit/internal/build/buildspec"
	"github.com/sandpit/sandpit/internal/testkit"
)

// withSecrets adds to a configuration the files that the tests' settings name.
func withSecrets(config string) files {
	return files{"serverless.yml": config, ".env": "FROM_ENV=env-secret\n", "key": "file\r\n\x00secret\n", "app/prod.Dockerfile": "FROM scratch\n"}
}

func TestBuildAndCommandForms(t *testing.T) {
	type args = map[string]string
	secret := func(id, value string) buildspec.Spec {
		return buildspec.Spec{Secrets: map[string][]byte{id: []byte(value)}}
	}
	fromFile, fromEnv := secret("a", "file\r\n\x00secret\n"), secret("a", "env-secret")
	schema := compileSchema(t)
	for setting, want := range map[string]buildspec.Spec{
		`command: [sleep, 010, true, "", "$A\n"]`:  {Command: []string{"sleep", "010", "true", "", "$A\n"}},
		`command: sh -c 'a && b' "" x\ y $A #note`: {Command: []string{"sh", "-c", "a && b", "", "x y", "$A"}},
		`command: "a #b"`:                          {Command: []string{"a", "#b"}},
		`command: []`:                              {Command: []string{}},
		`command: [none]`:                          {Command: []string{"none"}},
		`command: None`:                            {NoApp: true},
		`command: null`:                            {},

		`build: {args: {A: 1.10, B: "", C: no}, target: Prod}`:             {Args: args{"A": "1.10", "B": "", "C": "no"}, Target: "Prod"},
		`build: {args: [A=b=c, B=, FROM_ENV, CASE_UNSET]}`:                 {Args: args{"A": "b=c", "B": "", "FROM_ENV": "env-secret"}},
		`build: {args: {FROM_ENV: null, CASE_UNSET: null}}`:                {Args: args{"FROM_ENV": "env-secret"}},
		`build: {args: {FROM_ENV: "${env:CASE_UNSET, null}"}, target: ""}`: {},

		`build: {secrets: {a: "${env:FROM_ENV}"}}`:          fromEnv,
		`build: {secrets: {a: {environment: FROM_ENV}}}`:    fromEnv,
		`build: {secrets: ["id=a,env=FROM_ENV"]}`:           fromEnv,
		`build: {secrets: ["type=env,id=a,src=FROM_ENV"]}`:  fromEnv,
		`build: {secrets: [{source: FROM_ENV, target: a}]}`: fromEnv,
		`build: {secrets: {a: {file: ./key}}}`:              fromFile,
		`build: {secrets: ["id=a,src=key"]}`:                fromFile,
		`build: {secrets: [{id: a, src: key}]}`:             fromFile,
		`build: {secrets: [FROM_ENV]}`:                      secret("FROM_ENV", "env-secret"),
		`build: {secrets: [key]}`:                           secret("key", "file\r\n\x00secret\n"),
	} {
		t.Run(setting, func(t *testing.T) {
			equal(t, mustLoad(t, local, withSecrets(app(setting))).Sandboxes[0].Build, want)
			testkit.Check(t, validateYAML(t, schema, app(setting)))
		})
	}
}

func TestSources(t *testing.T) {
	const config = `sandboxes:
  image: {image: "ghcr.io/a/b:1", setuid: true}
  short: {build: ./app}
  long: {build: {context: app, dockerfile: prod.Dockerfile}}
  usual: {artifact: ./app, build: {dockerfile: ./Dockerfile}}
`
	s := mustLoad(t, local, withSecrets(config))
	dir := filepath.Join(s.Dir, "app")
	equal(t, each(s, func(b Sandbox) string { return b.Image + "|" + b.ArtifactDir + "|" + b.Dockerfile }),
		[]string{"ghcr.io/a/b:1||", "|" + dir + "|", "|" + dir + "|" + filepath.Join(dir, "prod.Dockerfile"), "|" + dir + "|"})
	equal(t, each(s, func(b Sandbox) bool { return b.Setuid }), []bool{true, false, false, false})
	testkit.Check(t, validateYAML(t, compileSchema(t), config))
}

func TestBuildMistakes(t *testing.T) {
	for settings, want := range map[string]string{
		`image: Python`:                                `image: expected an image's name in lower case, …found "Python"`,
		`image: "a\nRUN b"`:                            `image: expected an image's name…`,
		`image: ./app`:                                 `image: "./app" is a path; …"artifact"…`,
		`artifact: "python:3.13"`:                      `artifact: directory …python:3.13 does not exist; …write "image" in place of this key)`,
		`image: a, artifact: ./app`:                    `artifact: cannot be used together with "image"…`,
		`image: a, build: {args: [A=b]}`:               `build: cannot be used together with "image"…`,
		`artifact: ./app, build: ./app`:                `build: cannot be used together with "artifact"…`,
		`artifact: "s3://a/b", build: {dockerfile: c}`: `build.dockerfile: cannot be used together with an artifact in S3…`,

		`image: a, command: a && b`:                   `command: "a && b" has an open quote or needs a shell…[sh, -c…`,
		`image: a, command: a "b`:                     `command: …has an open quote…`,
		`image: a, command: false`:                    `command: expected a list of arguments…found false`,
		`image: a, command: [a, ~]`:                   `command.1: the item is empty or null…`,
		`image: a, command: [!Ref A]`:                 `command.0: expected text, found the CloudFormation function Ref`,
		`image: a, command: ["\0"]`:                   `command.0: the value holds a NUL…`,
		`image: a, command: none, hooks: {run: true}`: `hooks: cannot be used together with "command: none"…`,

		`build: {context: app, dockerfile: app/Dockerfile}`:   `build.dockerfile: …does not exist; give a path that starts at the artifact's directory`,
		`build: {context: app, target: a b}`:                  `build.target: "a b" cannot name a stage…`,
		`build: {context: app, arg: {}}`:                      `build.arg: unknown key; did you mean "args"?`,
		`build: {context: app, args: [A=1, A=2]}`:             `build.args.1: A is given twice…`,
		`build: {context: app, args: [A: 1]}`:                 `build.args.0: expected NAME=value; …`,
		`build: {context: app, args: {a b: 1}}`:               `build.args.a b: "a b" cannot name a build argument…`,
		`build: {context: app, args: {BUILDKIT_SYNTAX: a/b}}`: `build.args.BUILDKIT_SYNTAX: …another frontend…`,

		`build: {context: app, secrets: [CASE_UNSET]}`:                 `build.secrets.0: there is no environment variable or file called CASE_UNSET…`,
		`build: {context: app, secrets: {a: {env: CASE_UNSET}}}`:       `build.secrets.a: the environment variable CASE_UNSET is not set…`,
		`build: {context: app, secrets: {a: {file: app}}}`:             `build.secrets.a: …app cannot be read: it is not a regular file…`,
		`build: {context: app, secrets: {a: {file: key, env: A}}}`:     `build.secrets.a: names both…`,
		`build: {context: app, secrets: {a: ./key}}`:                   `build.secrets.a: text here is the secret itself…`,
		`build: {context: app, secrets: ["${env:FROM_ENV}"]}`:          `build.secrets.0: expected a name, …`,
		`build: {context: app, secrets: [key, "id=key,env=FROM_ENV"]}`: `build.secrets.1: an earlier secret has the same id…`,

		`build: {context: app, secrets: {a: {env: "${env:FROM_ENV}"}}}`:  `build.secrets.a: "${env:FROM_ENV}" gives no environment variable's name…`,
		`build: {context: app, secrets: {a: {file: "${env:FROM_ENV}"}}}`: `build.secrets.a: "${env:FROM_ENV}" gives no …file's path…`,
		`build: {context: app, secrets: ["id=a,env=${env:FROM_ENV}"]}`:   `build.secrets.0: "id=a,env=${env:FROM_ENV}" gives no …`,

		`build: {context: app, secrets: [{source: "${env:FROM_ENV}", target: a}]}`: `build.secrets.0: "${env:FROM_ENV}" gives no …`,
		`build: {context: app, secrets: [{id: "${env:FROM_ENV}"}]}`:                `build.secrets.0: "${env:FROM_ENV}" gives no …`,
	} {
		t.Run(settings, func(t *testing.T) {
			// None of these may be ignored, since something else would then be built or run.
			failure := mustFail(t, local, withSecrets("configValidationMode: 'off'\nsandboxes: {app: {"+settings+"}}"))
			wantProblems(t, failure.Problems, "serverless.yml:2: sandboxes.app."+want)
			if strings.Contains(failure.Error(), "env-secret") {
				t.Errorf("the secret is shown: %v", failure)
			}
		})
	}
}

func TestComposesVariablesDrawAWarning(t *testing.T) {
	s := mustLoad(t, local, yml(app(`build: {args: ["A=${B:-c}"]}`)))
	wantProblems(t, s.Warnings, `serverless.yml:4: sandboxes.app.build.args.0: "${B:-c}" is passed as it is written; …${env:B}`)
}

func TestFilesThatHoldBuildSecrets(t *testing.T) {
	content := withSecrets(app(`build: {secrets: {a: {file: key}, b: {env: FROM_ENV}, c: "${file(pin)}"}}`, `description: ${file(about)}`))
	content["pin"], content["about"] = "1234\n", "12345"
	s := mustLoad(t, local, content)
	equal(t, s.SecretFiles, []string{filepath.Join(s.Dir, ".env"), filepath.Join(s.Dir, "key"), filepath.Join(s.Dir, "pin")})
}

func TestAFileThatGaveAnyPartOfASecretHoldsIt(t *testing.T) {
	t.Setenv("EXPORTED", "exported-secret") // as direnv does with a .env
	for secret, want := range map[string][]string{
		`"//npm.example/:_authToken=${env:FROM_ENV}"`: {".env"},
		`"Bearer ${env:EXPORTED}"`:                    {".env"},
		`"Bearer ${file(a.yml):quoted}"`:              {"a.yml"},
		`"${file(a.yml):quoted}"`:                     {"a.yml"},
		`"${file(b.json):escaped}"`:                   {"b.json"},
		`"Bearer ${self:custom.a.quoted}"`:            {"a.yml"},
		`"${file(a.yml):joined}"`:                     {".env", "a.yml"},
		`"${file(a.yml):passed}"`:                     {".env"},
		`"${env:CASE_UNSET, '${file(b.json):user}'}"`: {"b.json"},
		`{env: QUOTED}`:                               {".env"},
		`"Bearer ${param:token, 'none'}"`:             nil,
	} {
		t.Run(secret, func(t *testing.T) {
			content := withSecrets(header + "custom: {a: '${file(a.yml)}', user: '${file(b.json):user}'}\n" + app("build: {secrets: {a: "+secret+"}}"))
			content[".env"] += "EXPORTED=exported-secret\n" + `QUOTED="one\"two\"three"`
			content["a.yml"] = "quoted: 'one''two''three'\njoined: ann:${env:FROM_ENV}\npassed: ${env:FROM_ENV}\n"
			content["b.json"] = `{"escaped": "one\/two\/three", "user": "\u0061nn"}`
			s := mustLoad(t, local, content)
			var got []string
			for _, path := range s.SecretFiles {
				if path != s.File { // which is in no artifact anyway
					got = append(got, filepath.Base(path))
				}
			}
			equal(t, got, want)
		})
	}
}

func TestASecretIsFoundInAFileHoweverItIsWritten(t *testing.T) {
	const key = "-----BEGIN KEY-----\nabcdefghijkl"
	for _, c := range []struct {
		text, secret string
		want         bool
	}{
		{"A=1\nPIN='4711' # note\n", "4711", true},
		{`{"pin":4711}`, "4711", true},
		{"PORT=47110\n", "4711", false},
		{"", "=", false},
		{`KEY="-----BEGIN KEY-----\nabcdefghijkl"`, key, true},
		{"key: |\n  -----BEGIN KEY-----\n  abcdefghijkl\n", key, true},
		{"KEY=abcdef\n", key, false},
	} {
		if containsSecret(c.text, c.secret) != c.want {
			t.Errorf("%q in %q: want %v", c.secret, c.text, c.want)
		}
	}
}

func TestPrintHidesBuildSecrets(t *testing.T) {
	config := header + "custom: {header: 'Bearer ${env:FROM_ENV}'}\n" + app(`build: {secrets: {a: {env: FROM_ENV}, b: 12, c: {file: missing}}}`)
	text, _, err := Print(Options{Dir: writeService(t, withSecrets(config))}, PrintOptions{})
	testkit.Check(t, err)
	testkit.Contains(t, string(text), "header: (hidden)", "env: FROM_ENV", "b: (hidden)", "file: missing")
}

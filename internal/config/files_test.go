package config

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"testing"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"

	"github.com/sandpit/sandpit/internal/testkit"
)

func TestEncodingsReadAlike(t *testing.T) {
	for name, tc := range map[string]struct {
		encoding encoding.Encoding
		newline  string
	}{
		"CRLF":              {unicode.UTF8, "\r\n"},
		"CR":                {unicode.UTF8, "\r"},
		"UTF-8 with BOM":    {unicode.UTF8BOM, "\n"},
		"UTF-16LE with BOM": {unicode.UTF16(unicode.LittleEndian, unicode.UseBOM), "\r\n"},
		"UTF-16BE with BOM": {unicode.UTF16(unicode.BigEndian, unicode.UseBOM), "\n"},
	} {
		t.Run(name, func(t *testing.T) {
			encode := func(text string) string {
				encoded, err := tc.encoding.NewEncoder().String(strings.ReplaceAll(text, "\n", tc.newline))
				testkit.Check(t, err)
				return encoded
			}
			s := mustLoad(t, local, files{
				"serverless.yml": encode(app("description: |", "  é", "  ${env:CASE_A}") + "custm: 1\n"),
				".env":           encode("CASE_A=ü\n"),
			})
			equal(t, s.Sandboxes[0].Description, "é\nü\n")
			wantProblems(t, s.Warnings, "serverless.yml:7: custm: …")
		})
	}
}

func TestOtherEncodingsAreRefused(t *testing.T) {
	for name, other := range map[string]encoding.Encoding{
		"UTF-16LE without a BOM": unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM),
		"UTF-16BE without a BOM": unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM),
		"UTF-32LE":               utf32.UTF32(utf32.LittleEndian, utf32.UseBOM),
		"UTF-32BE":               utf32.UTF32(utf32.BigEndian, utf32.UseBOM),
		"Windows-1252":           charmap.Windows1252,
	} {
		for file, content := range map[string]string{"serverless.yml": "# café\n" + app(), ".env": "CASE_A=café\n"} {
			t.Run(name+"/"+file, func(t *testing.T) {
				tree := files{"serverless.yml": app()}
				tree[file] = testkit.Must(other.NewEncoder().String(content))(t)
				wantProblems(t, mustFail(t, local, tree).Problems, file+":1: this is not UTF-8 text; save the file as UTF-8")
			})
		}
	}
}

func TestMergeKeys(t *testing.T) {
	s := mustLoad(t, local, yml("---\ncustom: [&a {A: a, B: a}, &b {B: b, C: b, D: b}]\n"+
		app("environment: {FIRST: own, <<: [*a, *b], D: own}")+"---\n"))
	equal(t, s.Sandboxes[0].Environment, []Pair{text("FIRST", "own"), text("A", "a"), text("B", "a"), text("C", "b"), text("D", "own")})
}

func TestYAMLMistakes(t *testing.T) {
	aliases := "custom:\n  - &a0 [x, x, x, x, x, x, x, x, x, x]\n"
	for i := range 20 {
		aliases += fmt.Sprintf("  - &a%d [%s]\n", i+1, strings.Repeat(fmt.Sprintf("*a%d, ", i), 10))
	}
	for name, tc := range map[string]struct{ content, want string }{
		"tab":               {"sandboxes:\n  app:\n\tartifact: ./app\n", ":3: this line is indented with a tab…"},
		"tab after a value": {app("hooks: {}") + "\n\tdescription: x\n", ":6: this line is indented with a tab…"},
		"no-break space":    {"sandboxes:\n\u00a0\u00a0app: {}\n", ":2: this line is indented with no-break spaces…"},
		"space after a key": {"service:\u00a0demo\n" + app(), ":1: a no-break space follows the colon…"},
		"code fence":        {"```yaml\n" + app() + "```", ":1: this line is a Markdown code fence…"},
		"indentation":       {app("description: a", "tags: {}") + "   hooks: {}\n", ":6: invalid YAML (…); check the indentation…"},
		"colon":             {app("description: a: b"), ":4: invalid YAML (…)…put quotes…"},
		"bare variable":     {app("environment: {A: ${env:A}}"), ":4: invalid YAML (…); inside { } or [ ], put quotes around a ${...} variable"},
		"open quote":        {app("description: 'a", "tags: {}"), ":4: invalid YAML (…); check that each quote is closed"},
		"backslash":         {app(`description: "C:\Users"`), ":4: invalid YAML (…); use single quotes…"},
		"unknown anchor":    {app("tags: *shared"), ":4: *shared names no anchor…"},
		"alias in itself":   {app() + "custom: &a [*a]", ":5: custom.0: *a is used inside…"},
		"merged variable":   {app("<<: ${file(a.yml)}"), ":4: sandboxes.app.<<: expected an alias of a mapping…"},
		"misspelt tag":      {app("description: !ref A"), ":4: sandboxes.app.description: unknown tag !ref; did you mean !Ref?"},
		"bare braces":       {app("environment: {{resolve:ssm:a}}"), ":4: sandboxes.app.environment: a key must be text…"},
		"two documents":     {app() + "---\na: b", ":5: a second YAML document…"},
		"Latin-1":           {app("description: caf\xe9"), ":4: this is not UTF-8 text…"},
		"too large":         {strings.Repeat("#", maxFileBytes+1), ": cannot be read: it is larger than the limit of 4 MiB"},
		"too deep":          {"a: " + strings.Repeat("[", 101) + strings.Repeat("]", 101), ":1: values are nested more than 100 levels deep…"},
		"far too deep":      {"a: " + strings.Repeat("[", 1<<20), "…values are nested more than 100 levels deep…"},
		"aliases":           {aliases, ":7: the file holds more than 1000000 values…"},
	} {
		t.Run(name, func(t *testing.T) {
			wantProblems(t, mustFail(t, local, yml(tc.content)).Problems, "serverless.yml"+tc.want)
		})
	}
}

func TestJSON(t *testing.T) {
	s := mustLoad(t, local, files{"serverless.json": "{\n\t\"sandboxes\": {\"app\": {\n" +
		`"artifact": ".\/app", "environment": {"Z": "\ud83d\ude00 ${sls:stage}", "A": 1.50, "B": true, "C": null}}}}`})
	equal(t, s.Sandboxes[0].Environment, []Pair{text("Z", "😀 dev"), text("A", "1.50"), text("B", "true")})

	for content, want := range map[string]string{
		"{\"sandboxes\": {\"a\": {\"artifact\": \"app\",\n  \"memory\": 1}}}":   ":2: sandboxes.a.memory: unknown key…",
		"{\"sandboxes\": {\"a\": {\"artifact\": \"app\",\n  \"artifact\": 1}}}": ":2: sandboxes.a.artifact: duplicate key, first set on line 1…",
		"{\n\"a\": 1,\n}": ":3: invalid JSON…",
		"{}\n{}":          ":2: invalid JSON…",

		strings.Repeat("[", 101) + strings.Repeat("]", 101): ":1: values are nested more than 100 levels deep…",
	} {
		wantProblems(t, mustFail(t, local, files{"serverless.json": content}).Problems, "serverless.json"+want)
	}
}

func FuzzLoad(f *testing.F) {
	for _, dir := range []string{"valid", "invalid"} {
		for _, content := range readCases(f, dir) {
			f.Add(content, "CASE_UNSET='a\nb' # c", false)
		}
	}
	f.Add(`{"sandboxes": {"a": {"artifact": "./app", "tags": {"a": "${env:A, 'b'}"}}}}`, "export A=1", true)

	namesOtherFiles := regexp.MustCompile(`file\(|useDotenv`)
	validImageName := regexp.MustCompile(`^[A-Za-z][\w-]{0,63}$`)
	f.Fuzz(func(t *testing.T, content, dotenv string, isJSON bool) {
		if namesOtherFiles.MatchString(content) {
			t.Skip("it could read outside the test's directory")
		}
		name := "serverless.yml"
		if isJSON {
			name = "serverless.json"
		}
		service, err := Load(Options{Dir: writeService(t, files{name: content, ".env": dotenv}), Local: true, SkipArtifactCheck: true})
		if err != nil {
			if failure, ok := errors.AsType[*Error](err); !ok || failure.Problems[0].File == "" {
				t.Fatalf("the error names no file: %v", err)
			}
			return
		}
		for _, s := range service.Sandboxes {
			if !validImageName.MatchString(s.ImageName) || s.MinimumMemory < 512 || s.Hooks.Port < 1 || s.Hooks.Run.TimeoutSeconds > 60 {
				t.Fatalf("accepted %+v", s)
			}
		}
	})
}

package bundle

import (
	"archive/zip"
	"fmt"
	"io/fs"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/sandpit/sandpit/internal/config"
	"github.com/sandpit/sandpit/internal/testkit"
)

const registry = "123456789012.dkr.ecr.us-east-1.amazonaws.com"

// packageSandbox packages a service with one sandbox, and returns the notes too.
func packageSandbox(t *testing.T, settings string) (_ *Bundle, notes string, err error) {
	t.Helper()
	dir := testkit.WriteTree(t, t.TempDir(), map[string]string{
		"serverless.yml": "service: shop\nprovider: {name: aws, region: us-east-1}\nsandboxes: {app: {" + settings + "}}",
		"app/Dockerfile": "FROM usual\r\n",
		"app/private":    "ARG NAME=usual\nARG HOST=" + registry + "\nFROM $HOST/$NAME-$TARGETARCH:1 AS first\nFROM $HOST/last\n",
		"app/other":      "ARG TAG\nFROM base:$TAG AS first\nFROM second\n",
	})
	service := testkit.Must(config.Load(config.Options{Dir: dir}))(t)
	b, err := Write(t.Context(), service, Options{
		Dir: filepath.Join(dir, DefaultDir), Bucket: "ours", BaseImageVersion: "3",
		Note: func(format string, args ...any) { notes += fmt.Sprintf(format+"\n", args...) },
	})
	t.Cleanup(b.Release)
	return b, notes, err
}

func TestSettingsGoIntoTheZipsDockerfile(t *testing.T) {
	for settings, want := range map[string]string{
		`artifact: app, setuid: true`:           "FROM usual\r\n",
		`image: "python:3.13"`:                  "FROM python:3.13\n",
		`image: a, command: [sh, -c, "$A > b"]`: "FROM a\nCMD [\"sh\",\"-c\",\"$A > b\"]\n",
		`artifact: app, command: run, build: {dockerfile: other, target: first, args: [TAG=1]}`: "ARG TAG=1\nFROM base:$TAG AS first\nCMD [\"run\"]\n",
	} {
		b, _, err := packageSandbox(t, settings)
		testkit.Check(t, err)
		archive := testkit.Must(zip.OpenReader(filepath.Join(b.Dir, b.Zips[0].File)))(t)
		if got := string(testkit.Must(fs.ReadFile(archive, "Dockerfile"))(t)); got != want {
			t.Errorf("%s gave %q, want %q", settings, got, want)
		}
		archive.Close()
		testkit.Contains(t, string(b.Template), "s3://ours/"+b.Zips[0].Key)
	}
}

func TestAnUndeclaredArgumentDrawsANote(t *testing.T) {
	_, notes, err := packageSandbox(t, `artifact: app, build: {args: [TYPO=1]}`)
	testkit.Check(t, err)
	testkit.Contains(t, notes, "build.args.TYPO has no effect")
}

func TestWhatAWSCannotDoIsRefusedByName(t *testing.T) {
	for settings, keys := range map[string][]string{
		`image: a, command: none`:                                             {"sandboxes.app.command: "},
		`artifact: app, build: {secrets: {a: b}}`:                             {"sandboxes.app.build.secrets: "},
		`artifact: "s3://a/b", command: [a], build: {args: [A=b], target: c}`: {"app.command: ", "app.build.args: ", "app.build.target: "},
		`artifact: "s3://a/b", execHelper: true`:                              {"sandboxes.app.execHelper: ", "make `artifact` a directory"},
	} {
		_, _, err := packageSandbox(t, settings)
		testkit.Contains(t, fmt.Sprint(err), append(keys, "--endpoint")...)
	}
}

func TestCloudFormationTakesFiftyVariables(t *testing.T) {
	withVariables := func(count int) error {
		var variables string
		for i := range count {
			variables += fmt.Sprintf("V%d: x, ", i)
		}
		_, _, err := packageSandbox(t, "image: a, environment: {"+variables+"}") // which fails the test if the file does not load
		return err
	}
	testkit.Check(t, withVariables(50))
	for _, count := range []int{51, 100} {
		testkit.Contains(t, fmt.Sprint(withVariables(count)), fmt.Sprintf("sandboxes.app.environment: has %d variables", count), "allows 50", "ENV")
	}
}

func TestTheTemplateGrantsWhatTheZipsDockerfilePulls(t *testing.T) {
	for settings, want := range map[string]string{
		`artifact: app`:                               "",
		`image: "` + registry + `/ready:1"`:           "ready",
		`artifact: app, build: {dockerfile: private}`: "last usual-arm64",
		`artifact: app, architecture: x86_64, build: {dockerfile: private, target: first, args: [NAME=given]}`: "given-amd64",
	} {
		b, _, err := packageSandbox(t, settings)
		testkit.Check(t, err)
		var granted []string
		for _, match := range regexp.MustCompile(`:ecr:us-east-1:123456789012:repository/([^"]*)`).FindAllSubmatch(b.Template, -1) {
			granted = append(granted, string(match[1]))
		}
		if got := strings.Join(granted, " "); got != want {
			t.Errorf("%s may pull %q, want %q", settings, got, want)
		}
	}
}

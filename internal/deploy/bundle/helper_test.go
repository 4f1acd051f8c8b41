package bundle

import (
	"archive/tar"
	"archive/zip"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sandpit/sandpit/internal/artifact"
	"github.com/sandpit/sandpit/internal/config"
	"github.com/sandpit/sandpit/internal/testkit"
)

const addLine = "ADD .sandpit-helper /\n"

func fakeHelper(processor string) ([]byte, error) { return []byte("helper for " + processor), nil }

// packageApp packages one sandbox, with files in ./app.
func packageApp(t *testing.T, settings string, files map[string]string, helper func(string) ([]byte, error)) (*Bundle, error) {
	t.Helper()
	dir := testkit.WriteTree(t, t.TempDir(), map[string]string{
		"serverless.yml": "service: shop\nprovider: {name: aws, region: us-east-1}\nsandboxes: {app: {" + settings + "}}",
		"app/Dockerfile": "FROM usual\n",
	})
	testkit.WriteTree(t, filepath.Join(dir, "app"), files)
	b, err := Write(t.Context(), testkit.Must(config.Load(config.Options{Dir: dir}))(t), Options{
		Dir: filepath.Join(dir, DefaultDir), Bucket: "ours", BaseImageVersion: "3", Note: t.Logf, Helper: helper,
	})
	t.Cleanup(b.Release)
	return b, err
}

// buildContext returns what a builder sees of the zip of a sandbox with execHelper, after its ignore file.
func buildContext(t *testing.T, settings string, files map[string]string) map[string]string {
	t.Helper()
	b := testkit.Must(packageApp(t, "execHelper: true, "+settings, files, fakeHelper))(t)
	archive := testkit.Must(zip.OpenReader(filepath.Join(b.Dir, b.Zips[0].File)))(t)
	defer archive.Close()
	dir := t.TempDir()
	testkit.Check(t, os.CopyFS(dir, archive)) // which fails if a name is there twice
	seen := map[string]string{}
	for _, entry := range testkit.Must(artifact.List(dir))(t).Entries {
		if entry.Mode.IsRegular() {
			seen[entry.Path] = string(testkit.Must(fs.ReadFile(archive, entry.Path))(t))
		}
	}
	return seen
}

func TestTheHelperIsAddedAtTheEndOfTheStageThatIsBuilt(t *testing.T) {
	const stages = "FROM a AS first\nUSER app\nFROM b\n"
	for _, tc := range []struct{ settings, dockerfile, want string }{
		{`image: a`, "", "FROM a\n"},
		{`image: a, command: [run]`, "", "FROM a\nCMD [\"run\"]\n"},
		{`artifact: app`, stages, stages},
		{`artifact: app, build: {target: first}`, stages, "FROM a AS first\nUSER app\n"},
		{`artifact: app`, "\ufeffFROM a\r\nUSER app", "FROM a\nUSER app\n"},
		{`artifact: app`, "FROM a\n# the end \\", "FROM a\n# the end \\\n"},
		{`artifact: app`, "FROM a\nRUN <<END\nb\nEND", "FROM a\nRUN <<END\nb\nEND\n"},
		{`artifact: app`, "# escape=`\nFROM a\nWORKDIR b\\", "# escape=`\nFROM a\nWORKDIR b\\\n"},
	} {
		if got := buildContext(t, tc.settings, map[string]string{"Dockerfile": tc.dockerfile})["Dockerfile"]; got != tc.want+addLine {
			t.Errorf("%s with %q gave %q", tc.settings, tc.dockerfile, got)
		}
	}
}

func TestADockerfileThatWouldSwallowTheHelperIsRefused(t *testing.T) {
	for dockerfile, want := range map[string]string{
		"FROM a\nRUN b \\":                   "ends with \\\nRemove",
		"FROM a\n\\\n":                       "ends with \\\nRemove",
		"# escape=`\nFROM a\nRUN b `\n\n# c": "ends with `\nRemove",
		"FROM a\nRUN <<END\nb\n":             "cannot be parsed",
	} {
		_, err := packageApp(t, "artifact: app, execHelper: true", map[string]string{"Dockerfile": dockerfile}, fakeHelper)
		testkit.Contains(t, fmt.Sprint(err), "sandbox app: execHelper: ", want)
	}
}

func TestTheHelperBelongsToRootAndFitsTheArchitecture(t *testing.T) {
	for settings, processor := range map[string]string{`image: a`: "arm64", `image: a, architecture: x86_64`: "amd64"} {
		archive := tar.NewReader(strings.NewReader(buildContext(t, settings, nil)[helperArchive]))
		var got []string
		for header, err := archive.Next(); !errors.Is(err, io.EOF); header, err = archive.Next() {
			testkit.Check(t, err)
			got = append(got, fmt.Sprintf("%s %v %d:%d %s", header.Name, header.FileInfo().Mode(), header.Uid, header.Gid, testkit.Must(io.ReadAll(archive))(t)))
		}
		if want := []string{".sandpit-exec/ drwxr-xr-x 0:0 ", ".sandpit-exec/helper -rwxr-xr-x 0:0 helper for " + processor}; !slices.Equal(got, want) {
			t.Errorf("%s gave %q", settings, got)
		}
	}
}

func TestNoIgnoreFileHidesTheHelper(t *testing.T) {
	for _, tc := range []struct {
		settings string
		files    map[string]string
	}{
		{"", map[string]string{".dockerignore": "*\n!kept"}},
		{"", map[string]string{".dockerignore": "**\r\n!kept\r\n"}},
		{"", map[string]string{".dockerignore": "\xff\xfe.\x00*\x00"}}, // UTF-16
		{"", map[string]string{"Dockerfile.dockerignore": "*\n!kept\n", ".dockerignore": "kept\n"}},
		{", build: {dockerfile: other}", map[string]string{"other": "FROM a\n", "other.dockerignore": "*\n!kept\n"}},
	} {
		tc.files["kept"], tc.files[".secret"] = "mine", "hidden"
		seen := buildContext(t, "artifact: app"+tc.settings, tc.files)
		if seen[helperArchive] == "" || seen["kept"] != "mine" || seen[".secret"] != "" {
			t.Errorf("with %q, a builder sees %.40q", tc.files, seen)
		}
	}
}

func TestTheHelperReplacesNoneOfTheUsersFiles(t *testing.T) {
	seen := buildContext(t, "artifact: app", map[string]string{".sandpit-helper": "mine", ".sandpit-helper-2/inner": "mine too"})
	if seen[".sandpit-helper"] != "mine" || seen[".sandpit-helper-2/inner"] != "mine too" {
		t.Errorf("a builder sees %.40q", seen)
	}
	testkit.Contains(t, seen["Dockerfile"], "ADD .sandpit-helper-3 /\n")
	testkit.Contains(t, seen[".sandpit-helper-3"], "helper for arm64")
}

func TestOnlyAnotherHelperChangesThePackage(t *testing.T) {
	template := func(settings string, helper func(string) ([]byte, error)) string {
		return string(testkit.Must(packageApp(t, "artifact: app"+settings, map[string]string{".dockerignore": "a", "b/c": "d"}, helper))(t).Template)
	}
	const baked = ", execHelper: true"
	first := template(baked, fakeHelper)
	if template(baked, fakeHelper) != first {
		t.Error("the same helper gave another template")
	}
	if template(baked, func(string) ([]byte, error) { return []byte("helper for ARM64"), nil }) == first {
		t.Error("another helper gave the same template")
	}

	missing := func(string) ([]byte, error) { return nil, errors.New("there is none") }
	if template(", execHelper: false", missing) != template("", missing) {
		t.Error("execHelper: false changed the template")
	}
	_, err := packageApp(t, "image: a"+baked, nil, missing)
	testkit.Contains(t, fmt.Sprint(err), "sandbox app: execHelper: there is none")
}

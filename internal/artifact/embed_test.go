package artifact

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/moby/buildkit/frontend/dockerfile/dockerfile2llb"
	"github.com/moby/buildkit/frontend/dockerui"
	v1 "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/sandpit/sandpit/internal/build/buildspec"
	"github.com/sandpit/sandpit/internal/testkit"
)

func embed(dockerfile string, spec buildspec.Spec) (text string, unused []string, err error) {
	files := &Files{}
	files.SetDockerfile([]byte(dockerfile))
	unused, err = files.Embed(spec)
	return string(files.Dockerfile), unused, err
}

// configOf asks BuildKit what image a Dockerfile gives.
func configOf(t *testing.T, dockerfile string, options dockerui.Config) v1.ImageConfig {
	t.Helper()
	result, err := dockerfile2llb.Dockerfile2LLB(t.Context(), []byte(dockerfile), dockerfile2llb.ConvertOpt{Config: options})
	if err != nil {
		t.Fatalf("%v in:\n%s", err, dockerfile)
	}
	return result.Image.Config.ImageConfig
}

const stages = `ARG BASE=one VALUE=global
FROM scratch AS one
ENV FROM=one
FROM scratch AS two
ENV FROM=two
ONBUILD ARG VALUE=inherited
ONBUILD ENV TRIGGERED=$VALUE

from $BASE as Wanted
arg KEPT="a b" \
# a comment
    VALUE=local DERIVED=<$VALUE>
COPY <<END /file
ARG VALUE=text
FROM scratch AS wanted
END
ENV KEPT=$KEPT VALUE=$VALUE DERIVED=$DERIVED
ENTRYPOINT ["entry"]
CMD ["default"]

# The last stage.
FROM scratch
ARG VALUE
ENV LAST=$VALUE`

func TestEmbeddedSettingsBuildTheSameImage(t *testing.T) {
	values := []string{
		"plain", "", " two  words ", `"`, `'`, `it's "so"`, `$HOME ${HOME} ${A:-b} $$ $`, `\`, `a\`, `\\ \" \$ \n`, "`", "`$`\"",
		"# no comment", "a=b", "<<END", "--flag", "tab\there", "é 漢 \u2028 \u0085", `["json"]`,
	}
	for name, dockerfile := range map[string]string{
		"plain":    stages,
		"backtick": "# escape=`\n" + strings.ReplaceAll(stages, `\`, "`"),
		"Windows":  "\ufeff" + strings.ReplaceAll(stages, "\n", "\r\n") + "\r\n",
	} {
		for _, value := range values {
			for _, target := range []string{"", "WANTED"} {
				spec := buildspec.Spec{Args: map[string]string{"BASE": "two", "VALUE": value}, Target: target, Command: []string{value, "two\nlines\r\n"}}
				text, unused, err := embed(dockerfile, spec)
				if must(t, err); len(unused) > 0 {
					t.Errorf("unused: %s", unused)
				}
				want := configOf(t, dockerfile, dockerui.Config{BuildArgs: spec.Args, Target: strings.ToLower(target)})
				want.Cmd, want.ArgsEscaped = spec.Command, true //nolint:staticcheck // BuildKit sets it with any CMD
				if diff := cmp.Diff(want, configOf(t, text, dockerui.Config{})); diff != "" {
					t.Errorf("%s, target %q, value %q (-want +got):\n%s", name, target, value, diff)
				}
			}
		}
	}
}

func TestEmbedKeepsOtherLines(t *testing.T) {
	text, unused, err := embed("# syntax=docker/dockerfile:1\nFROM a AS b\nARG A=1 \\\n  B=2\nRUN  x\nFROM c\nARG LATER\n",
		buildspec.Spec{Args: map[string]string{"B": "x", "LATER": "", "TYPO": ""}, Target: "b", Command: []string{}})
	must(t, err)
	if want := "# syntax=docker/dockerfile:1\nFROM a AS b\nARG A=1 B=x\n\nRUN  x\nCMD []\n"; text != want || strings.Join(unused, " ") != "LATER TYPO" {
		t.Errorf("got %q, with %q unused", text, unused)
	}

	const untouched = "\ufeffnot even\r\na Dockerfile"
	if text, _, err := embed(untouched, buildspec.Spec{}); err != nil || text != untouched {
		t.Errorf("with no settings: %q, %v", text, err)
	}
}

func TestEmbedRefusals(t *testing.T) {
	const dockerfile = "FROM scratch AS base\nARG A\nRUN a \\\n"
	for want, spec := range map[string]buildspec.Spec{
		`build.target: the Dockerfile has no stage "bass", only ["base"]`: {Target: "bass"},
		"build.args.A: on AWS the value goes into an ARG line":            {Args: map[string]string{"A": "a\nRUN b"}},
		"Add the line ARG https_proxy":                                    {Args: map[string]string{"https_proxy": "a"}},
		"do not fit into the Dockerfile":                                  {Args: map[string]string{"A": strings.Repeat("a", 1<<16)}},
		`last instruction ends with \`:                                    {Command: []string{"a"}},
	} {
		if _, _, err := embed(dockerfile, spec); err == nil {
			t.Errorf("no error, want %q", want)
		} else {
			testkit.Contains(t, err.Error(), want)
		}
	}
}

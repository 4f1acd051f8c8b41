package template

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/moby/buildkit/frontend/dockerfile/instructions"
	"github.com/moby/buildkit/frontend/dockerfile/parser"
	"github.com/moby/buildkit/frontend/dockerfile/shell"

	"github.com/sandpit/sandpit/internal/catalog"
	"github.com/sandpit/sandpit/internal/guest"
	"github.com/sandpit/sandpit/internal/testkit"
)

func step(kind string, args ...string) Step { return Step{Type: kind, Args: args} }

func newDockerfile() *dockerfile {
	d := &dockerfile{stage: func(dir string, step Step) (string, string, error) { return dir + "/", step.Args[1], nil }}
	d.fromImage("docker.io/library/debian")
	return d
}

// meaning reads a Dockerfile as BuildKit does, and describes each instruction that is not an ARG.
func meaning(t *testing.T, d *dockerfile) (described []string) {
	t.Helper()
	parsed := testkit.Must(parser.Parse(strings.NewReader(d.text())))(t)
	stages, _, err := instructions.Parse(parsed.AST, nil)
	if err != nil || len(stages) != 1 || len(parsed.AST.Children) != len(d.steps) {
		t.Fatalf("the Dockerfile is not one stage with an instruction on each line (%v):\n%s", err, d.text())
	}
	env := []string{"PATH=/bin"}
	expand := func(word string) (string, error) {
		expanded, _, err := shell.NewLex('\\').ProcessWord(word, shell.EnvsFromSlice(env))
		return expanded, err
	}
	for _, command := range stages[0].Commands {
		if expander, ok := command.(instructions.SupportsSingleWordExpansion); ok {
			testkit.Check(t, expander.Expand(expand))
		}
		switch c := command.(type) {
		case *instructions.ArgCommand:
			env = append(env, c.Args[0].Key+"=\n")
		case *instructions.EnvCommand:
			for _, pair := range c.Env {
				env, described = append(env, pair.Key+"="+pair.Value), append(described, "ENV "+pair.Key+"="+pair.Value)
			}
		case *instructions.RunCommand:
			described = append(described, "RUN "+c.CmdLine[len(c.CmdLine)-1])
		case *instructions.UserCommand:
			described = append(described, "USER "+c.User)
		case *instructions.WorkdirCommand:
			described = append(described, "WORKDIR "+c.Path)
		case *instructions.CopyCommand:
			described = append(described, fmt.Sprint("COPY ", c.Chown, " ", c.Chmod, " ", c.DestPath))
		default:
			described = append(described, fmt.Sprint(c))
		}
	}
	return described
}

func wantMeaning(t *testing.T, steps []Step, want ...string) {
	t.Helper()
	d := newDockerfile()
	base := len(meaning(t, d))
	for _, step := range steps {
		testkit.Check(t, d.addStep(step))
	}
	if got := meaning(t, d)[base:]; !slices.Equal(got, want) {
		t.Errorf("got  %q\nwant %q", got, want)
	}
}

func FuzzTextStaysText(f *testing.F) {
	for _, text := range []string{
		"a\nRUN evil", "a\r\n\r", `a\`, "a\\\n", `" B="c`, "'", "<<EOF", "--mount=type=secret x", `["a"]`, "# a", " a  b\t", "$(id) `id` $ $1 $$ ${ ${}", "é\u2028",
	} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if variable.MatchString(text) || newDockerfile().addStep(step("RUN", text)) != nil {
			t.Skip()
		}
		wantMeaning(t, []Step{step("RUN", text), step("ENV", "A", text), step("WORKDIR", text), step("COPY", "a", text)},
			"RUN "+text, "ENV A="+text, "WORKDIR "+text, "COPY user  "+text)
	})
}

func TestVariablesExpand(t *testing.T) {
	wantMeaning(t, []Step{
		step("ENV", "PATH", "$PATH:/x", "WHO", "ann", "A B", `\$PATH`),
		step("ENV", "A", "${WHO}s ${NONE:-$WHO/x} ${WHO:+yes} $HOME/bin"),
		step("USER", "root"), step("WORKDIR", "${HOME}/$WHO"), step("COPY", "a", "/$WHO/", "$WHO:0", "0640"), step("RUN", "echo $WHO"),
	}, "ENV PATH=/bin:/x", "ENV WHO=ann", "ENV A B=$PATH", "ENV A=anns ann/x yes /home/user/bin", "USER root", "WORKDIR /root", "WORKDIR /root/ann", "COPY ann:0 0640 /ann/", "RUN echo $WHO")
}

func TestAStepsUserIsForThatStep(t *testing.T) {
	wantMeaning(t, []Step{step("RUN", "a", "root"), step("COPY", "a", "b")}, "USER root", "RUN a", "USER user", "COPY user  b")
}

func TestAParentsSettingsDoNotExpand(t *testing.T) {
	d := &dockerfile{}
	d.fromParent(guest.App{Args: []string{"app", "$PATH"}, Env: []string{"A=$PATH\n\"", "B="}, WorkingDir: "/$A"})
	want := []string{"ADD parent.tar /", "ENV A=$PATH\n\"", "ENV B=", `ENTRYPOINT ["app","$PATH"]`, "USER 0:0", "RUN /.sandpit-setup", "USER root", "WORKDIR /$A"}
	if got := meaning(t, d); !slices.Equal(got, want) {
		t.Errorf("got  %q\nwant %q", got, want)
	}
}

func TestBadStepsAreRefused(t *testing.T) {
	for want, bad := range map[string]Step{
		"only RUN":        step("ADD", "a", "b"),
		"missing":         step("RUN"),
		"NUL":             step("RUN", "a\x00"),
		"60 KiB":          step("RUN", strings.Repeat("a", 70<<10)),
		"no value":        step("ENV", "A"),
		"name a variable": step("ENV", "A=B", "c"),
		"no destination":  step("COPY", "a"),
		"name a user":     step("COPY", "a", "b", "root --from=other"),
		"octal":           step("COPY", "a", "b", "", "755 --link"),
		`"a\nb" cannot`:   step("RUN", "a", "a\nb"),
	} {
		testkit.Contains(t, fmt.Sprint(newDockerfile().addStep(bad)), want)
	}
}

func TestAFailureNamesItsStep(t *testing.T) {
	d := newDockerfile()
	testkit.Check(t, d.addStep(step("ENV", "A", "\n")))
	testkit.Check(t, d.addStep(step("RUN", "false", "root")))
	for line, want := range map[int]Reason{
		1:                {"The template's base: it failed\nAdvice", "base"},
		len(d.lines) - 1: {"Step 2: it failed\nAdvice", "2"},
	} {
		detail := fmt.Sprintf("Dockerfile line %d: it failed\n%4[1]d | %s\nAdvice", line, d.lines[line-1])
		if got := reasonOf(&catalog.Version{Failure: &catalog.Failure{Detail: detail}}, d.steps); *got != want {
			t.Errorf("line %d: got %q, want %q", line, *got, want)
		}
	}
}

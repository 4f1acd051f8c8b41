package template

import (
	"cmp"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/sandpit/sandpit/internal/build/buildspec"
	"github.com/sandpit/sandpit/internal/guest"
)

const (
	// maxLineBytes is below BuildKit's limit for a line of a Dockerfile.
	maxLineBytes = 60 << 10
	// newlineArg is a build argument that holds a newline, which a Dockerfile's words cannot.
	newlineArg = "SANDPIT_NEWLINE"
	setupFile  = "setup.sh"
)

var (
	// variable matches \$, $NAME, ${NAME}, and the forms of ${NAME:-word} and ${NAME:+word} with a plain word.
	variable = regexp.MustCompile(`\\\$|\$[A-Za-z_]\w*|\$\{[A-Za-z_]\w*(:?[-+]([\w/.,:=@ -]|\$[A-Za-z_]|\$\{[A-Za-z_]\w*\})*)?\}`)
	// owner matches a user and perhaps a group, which may hold variables.
	owner = regexp.MustCompile(`^(\w|\$\w|\$\{\w+\})([\w.@:-]|\$\w|\$\{\w+\})*$`)
	// userName matches one that can be added.
	userName  = regexp.MustCompile(`^[a-z_][a-z0-9_-]{0,31}$`)
	octalMode = regexp.MustCompile(`^0?[0-7]{1,4}$`)
	escaper   = strings.NewReplacer(`\`, `\\`, `"`, `\"`, `$`, `\$`, "\n", "${"+newlineArg+"}")
)

// Step is one instruction of a template.
type Step struct {
	Type string   `json:"type"`
	Args []string `json:"args"`
	// Force runs this step and those after it again, even if they are cached.
	Force     bool   `json:"force"`
	FilesHash string `json:"filesHash"`
}

// A dockerfile is the translation of a template. Each instruction is one line, in which a user's text is always quoted.
type dockerfile struct {
	lines []string
	// steps has, for each line, the number of its step from 1, or zero for the base.
	steps []int
	// step and user are the current ones.
	step       int
	user       string
	hasNewline bool
	// followsHome says that the directory is the user's home, since none has been chosen.
	followsHome bool
	// stage puts the files of a COPY into a directory of the context. It returns the source and destination to copy them with.
	stage func(dir string, step Step) (source, destination string, err error)
}

func (d *dockerfile) text() string { return strings.Join(d.lines, "\n") + "\n" }

func (d *dockerfile) add(line string) {
	if !d.hasNewline && strings.Contains(line, newlineArg) {
		d.hasNewline = true
		d.add("ARG " + newlineArg)
	}
	d.lines, d.steps = append(d.lines, line), append(d.steps, d.step)
}

// fromImage takes a valid reference.
func (d *dockerfile) fromImage(image string) {
	d.add("FROM " + image)
	d.setUp("user", "/home/user")
	d.followsHome = true
}

// fromParent has the settings of the parent's app, and its command if that is not empty.
func (d *dockerfile) fromParent(app guest.App) {
	for line := range strings.Lines(buildspec.FromParent) {
		d.add(strings.TrimSuffix(line, "\n"))
	}
	for _, pair := range app.Env {
		name, value, _ := strings.Cut(pair, "=")
		d.add(`ENV "` + escaper.Replace(name) + `"="` + escaper.Replace(value) + `"`)
	}
	if len(app.Args) > 0 {
		d.add("ENTRYPOINT " + list(app.Args...))
	}
	d.setUp(cmp.Or(app.User, "root"), cmp.Or(app.WorkingDir, "/"))
}

// runSetup leaves root as the user.
func (d *dockerfile) runSetup(args ...string) {
	d.add("USER 0:0")
	d.add("RUN --mount=source=" + setupFile + ",target=/.sandpit-setup " + list(append([]string{"/bin/sh", "/.sandpit-setup"}, args...)...))
}

func (d *dockerfile) setUp(user, dir string) {
	d.runSetup()
	d.user = user
	d.add(`USER "` + escaper.Replace(user) + `"`)
	d.add(`WORKDIR "` + escaper.Replace(dir) + `"`)
}

func (d *dockerfile) addStep(step Step) error {
	d.step++
	for _, arg := range step.Args {
		if err := buildspec.CheckText(arg); err != nil {
			return err
		}
	}
	first := len(d.lines)
	if step.Force { // every later RUN has it in its environment, and so in its cache key
		d.add("ARG SANDPIT_BUILD=" + rand.Text())
	}
	if err := d.translate(step); err != nil {
		return err
	}
	for _, line := range d.lines[first:] {
		if len(line) > maxLineBytes {
			return fmt.Errorf("it has more than %d KiB of text; put that in a file, and copy the file", maxLineBytes>>10)
		}
	}
	return nil
}

func (d *dockerfile) translate(step Step) error {
	arg := func(i int) string {
		if i < len(step.Args) {
			return step.Args[i]
		}
		return ""
	}
	if arg(0) == "" {
		return errors.New("its first argument is missing or empty")
	}
	switch step.Type {
	case "RUN":
		return d.run(arg(0), arg(1))
	case "COPY":
		if arg(1) == "" {
			return errors.New("it has no destination")
		}
		return d.copy(step, cmp.Or(arg(2), d.user), arg(3))
	case "ENV":
		return d.setVariables(step.Args)
	case "WORKDIR":
		d.followsHome = false
		d.add("WORKDIR " + d.quotePath(arg(0)))
		return nil
	case "USER":
		return d.changeUser(arg(0))
	default:
		return errors.New("only RUN, COPY, ENV, WORKDIR and USER are supported")
	}
}

func (d *dockerfile) run(command, user string) error {
	current := d.user
	if user != "" {
		if err := d.setUser(user); err != nil {
			return err
		}
	}
	d.add("RUN " + list("/bin/bash", "-l", "-c", command))
	if user != "" {
		d.user = current
		d.add("USER " + d.quote(current))
	}
	return nil
}

// changeUser also adds a user who is missing, as E2B does.
func (d *dockerfile) changeUser(user string) error {
	isName := userName.MatchString(user)
	if isName && user != "root" && user != "user" {
		d.runSetup(user)
	}
	err := d.setUser(user)
	if isName && d.followsHome {
		d.add("WORKDIR " + d.home())
	}
	return err
}

func (d *dockerfile) setUser(user string) error {
	if err := checkOwner(user); err != nil {
		return err
	}
	d.user = user
	d.add("USER " + d.quote(user))
	return nil
}

func checkOwner(user string) error {
	if !owner.MatchString(user) {
		return fmt.Errorf("%.100q cannot name a user; give a name or a number, and perhaps a group after a colon", user)
	}
	return nil
}

func (d *dockerfile) setVariables(pairs []string) error {
	if len(pairs)%2 != 0 {
		return errors.New("a variable has no value")
	}
	line := "ENV"
	for i := 0; i < len(pairs); i += 2 {
		name := pairs[i]
		if name == "" || strings.Contains(name, "=") {
			return fmt.Errorf("%.100q cannot name a variable", name)
		}
		line += ` "` + escaper.Replace(name) + `"=` + d.quote(pairs[i+1])
	}
	d.add(line)
	return nil
}

func (d *dockerfile) copy(step Step, user, mode string) error {
	if err := checkOwner(user); err != nil {
		return err
	}
	flags := "--chown=" + user
	if mode != "" && !octalMode.MatchString(mode) {
		return fmt.Errorf("%.100q is not an octal mode, such as 0755", mode)
	} else if mode != "" {
		flags += " --chmod=" + mode
	}
	source, destination, err := d.stage(fmt.Sprint("step-", d.step), step)
	if err == nil {
		d.add("COPY " + flags + " " + list(source, d.quotePath(destination)))
	}
	return err
}

// quote returns a word in which variables expand, and all else is literal.
func (d *dockerfile) quote(text string) string {
	word, end := `"`, 0
	for _, at := range variable.FindAllStringIndex(text, -1) {
		match := text[at[0]:at[1]]
		if match == "$HOME" || match == "${HOME}" { // a shell has it, but a Dockerfile does not
			match = "${HOME:-" + d.home() + "}"
		}
		word, end = word+escaper.Replace(text[end:at[0]])+match, at[1]
	}
	return word + escaper.Replace(text[end:]) + `"`
}

func (d *dockerfile) quotePath(path string) string {
	if path == "~" || strings.HasPrefix(path, "~/") {
		path = "${HOME}" + cmp.Or(path[1:], "/")
	}
	return d.quote(path)
}

// home is the usual one for the current user.
func (d *dockerfile) home() string {
	name, _, _ := strings.Cut(d.user, ":")
	if name == "root" || name == "0" {
		return "/root"
	}
	return "/home/" + escaper.Replace(name)
}

// list returns an instruction's arguments in JSON form.
func list(args ...string) string {
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false) // users read it in the log
	_ = encoder.Encode(args)     // strings cannot fail
	return strings.TrimSpace(text.String())
}

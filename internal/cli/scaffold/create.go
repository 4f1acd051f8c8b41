package scaffold

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"

	"golang.org/x/text/unicode/norm"
)

const configFile = "serverless.yml"

var (
	serviceLine = regexp.MustCompile(`(?m)^service: .*$`)
	// optionalFiles often exist in a new repository. The user's copy is kept, since the project runs without ours.
	optionalFiles = []string{"README.md", ".gitignore"}
	// otherConfigFiles would be hidden by a new serverless.yml.
	otherConfigFiles = []string{"serverless.yaml", "serverless.json"}
)

type Created struct {
	Service string
	// Kept names the optional files that were there already.
	Kept []string
}

// Create writes the example into dir, with a service named after dir. It
// overwrites nothing, and if it fails it leaves none of its files behind.
func (e Example) Create(dir string) (Created, error) {
	absolute, err := filepath.Abs(dir)
	if err != nil {
		return Created{}, err
	}
	files, err := e.files()
	if err != nil {
		return Created{}, err
	}
	exists := func(path string) bool {
		_, err := os.Lstat(filepath.Join(dir, path))
		return err == nil
	}

	created := Created{Service: serviceName(filepath.Base(absolute))}
	taken := slices.DeleteFunc(slices.Clone(otherConfigFiles), func(path string) bool { return !exists(path) })
	var wanted []file
	for _, f := range files {
		if f.path == configFile {
			f.content = serviceLine.ReplaceAllLiteral(f.content, []byte("service: "+created.Service))
		}
		switch {
		case !exists(f.path):
			wanted = append(wanted, f)
		case slices.Contains(optionalFiles, f.path):
			created.Kept = append(created.Kept, f.path)
		default:
			taken = append(taken, f.path)
		}
	}
	if len(taken) > 0 {
		return Created{}, fmt.Errorf("%s already has %s, so nothing was written; name a new directory: sandpit init %s DIR",
			absolute, strings.Join(taken, ", "), e.Name)
	}

	var w writer
	for _, f := range wanted {
		if err := w.write(filepath.Join(absolute, f.path), f.content); err != nil {
			w.undo()
			return Created{}, fmt.Errorf("%w; nothing was written, so fix that or name another directory", err)
		}
	}
	return created, nil
}

// writer remembers the files and directories that it makes.
type writer struct{ made []string }

func (w *writer) write(path string, content []byte) error {
	if err := w.makeDirectory(filepath.Dir(path)); err != nil {
		return err
	}
	out, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return err
	}
	w.made = append(w.made, path)
	_, err = out.Write(content)
	return errors.Join(err, out.Close())
}

func (w *writer) makeDirectory(dir string) error {
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) || dir == filepath.Dir(dir) {
		return err
	}
	if err := w.makeDirectory(filepath.Dir(dir)); err != nil {
		return err
	}
	if err := os.Mkdir(dir, 0o777); err != nil {
		return err
	}
	w.made = append(w.made, dir)
	return nil
}

func (w *writer) undo() {
	for _, path := range slices.Backward(w.made) {
		os.Remove(path)
	}
}

// maxServiceName leaves room in the functions' role, whose name has at most 64 characters.
const maxServiceName = 64 - len("-production-ap-southeast-2-lambdaRole")

var (
	accents    = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`\p{Mn}+`) })
	separators = regexp.MustCompile(`[^a-z0-9]+`)
	// notText are the names that YAML would read as something else.
	notText = regexp.MustCompile(`^(true|false|null)$`)
)

// serviceName turns a directory's name into one that a service can be deployed under.
func serviceName(dir string) string {
	name := accents().ReplaceAllString(norm.NFD.String(strings.ToLower(dir)), "")
	name = strings.Trim(separators.ReplaceAllString(name, "-"), "-")
	if len(name) < 2 || name[0] < 'a' || notText.MatchString(name) {
		name = "service-" + name
	}
	return strings.TrimRight(name[:min(len(name), maxServiceName)], "-")
}

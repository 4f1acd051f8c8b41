//go:build linux

package agent

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/moby/sys/user"

	"github.com/sandpit/sandpit/internal/guest"
	"github.com/sandpit/sandpit/internal/guest/tree"
)

const defaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// program is an App with its defaults filled in, and its file and user looked up.
type program struct {
	guest.App
	path  string
	owner syscall.Credential
}

func resolve(app guest.App) (*program, error) {
	owner, err := lookUpUser(app.User)
	if err != nil {
		return nil, fmt.Errorf("USER %s: %w", app.User, err)
	}
	p := &program{App: app, owner: syscall.Credential{Uid: uint32(owner.Uid), Gid: uint32(owner.Gid)}}
	for _, group := range owner.Sgids {
		p.owner.Groups = append(p.owner.Groups, uint32(group))
	}
	p.WorkingDir = cmp.Or(app.WorkingDir, "/")
	if err := os.MkdirAll(p.WorkingDir, 0o755); err != nil {
		return nil, fmt.Errorf("WORKDIR: %w", err)
	}
	p.Env = lastOfEachKey(append([]string{"PATH=" + defaultPath, "HOME=" + owner.Home}, app.Env...))
	if len(app.Args) > 0 {
		p.path, err = findProgram(app.Args[0], p.WorkingDir, p.searchPath())
	}
	return p, err
}

// lookUpUser takes the form of a Dockerfile's USER.
func lookUpUser(name string) (*user.ExecUser, error) {
	return user.GetExecUser(name, &user.ExecUser{Home: "/"}, readAccounts("/etc/passwd"), readAccounts("/etc/group"))
}

// readAccounts gives nothing for what is not a plain file, and only the start of a huge one. Either could use up the init's memory.
func readAccounts(path string) io.Reader {
	const maxBytes = 4 << 20
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil
	}
	defer file.Close()
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		return nil
	}
	content, _ := io.ReadAll(io.LimitReader(file, maxBytes)) // what was read still counts
	return bytes.NewReader(content)
}

func (p *program) searchPath() string { return strings.TrimPrefix(p.Env[0], "PATH=") }

func (a *agent) startApp(app guest.App) (*child, error) {
	p, err := resolve(app)
	if err != nil {
		return nil, err
	}
	a.appOwner = tree.Owner{UID: int(p.owner.Uid), GID: int(p.owner.Gid)}
	configureTini(p)
	pipes, err := outputPipes(p, a.appOwner)
	if err != nil {
		return nil, fmt.Errorf("opening the app's output: %w", err)
	}
	var stdio [3]*os.File
	for i, kind := range []guest.Kind{guest.Stdout, guest.Stderr} {
		defer pipes[i].writer.Close()
		if err := a.output.follow(kind, pipes[i].reader); err != nil {
			return nil, err
		}
		stdio[1+i] = pipes[i].writer
	}
	if stdio[0], err = openNull(); err != nil {
		return nil, err
	}
	defer stdio[0].Close()
	if len(app.Args) == 0 {
		return &child{}, nil // a placeholder that never ends and ignores signals
	}
	return a.children.start(p, stdio, syscall.SysProcAttr{Setsid: true})
}

// lastOfEachKey keeps each variable where it first appears, with its last value.
func lastOfEachKey(env []string) []string {
	var merged []string
	for _, pair := range env {
		key, _, _ := strings.Cut(pair, "=")
		if i := slices.IndexFunc(merged, func(p string) bool { return strings.HasPrefix(p, key+"=") }); i >= 0 {
			merged[i] = pair
		} else {
			merged = append(merged, pair)
		}
	}
	return merged
}

// resolvePath returns path as a process that works in dir would find it.
func resolvePath(dir, path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(dir, path)
}

func findProgram(name, workingDir, searchPath string) (string, error) {

	if strings.Contains(name, "/") {
		return resolvePath(workingDir, name), nil
	}
	for _, dir := range filepath.SplitList(searchPath) {
		path := resolvePath(workingDir, filepath.Join(dir, name))
		if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() && info.Mode()&0o111 != 0 {
			return path, nil
		}
	}
	return "", fmt.Errorf("the image has no program %q on its PATH (%s)", name, searchPath)
}

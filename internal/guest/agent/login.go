//go:build linux

package agent

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/moby/sys/user"

	"github.com/sandpit/sandpit/internal/guest"
	"github.com/sandpit/sandpit/internal/guest/tree"
)

// login is the user of a [guest.Spawn], or of a request with [guest.FileRequest.FromHome].
type login struct {
	tree.Owner
	home, defaultDir string
}

// loginOf takes an empty name for the app's user.
func (a *agent) loginOf(name string) (login, error) {
	name = cmp.Or(name, a.appSettings.User)
	found, err := lookUpUser(name)
	if err != nil {
		return login{}, &guest.Failure{Missing: guest.MissingUser, Message: fmt.Sprintf("the image has no user %.100q; name one that it has, such as root", name)}
	}
	l := login{tree.Owner{UID: found.Uid, GID: found.Gid}, found.Home, a.appSettings.WorkingDir}
	if l.defaultDir == "" || l.defaultDir == "/" {
		l.defaultDir = l.home
	}
	return l, nil
}

func (l login) absolute(path string) string {
	switch {
	case path == "":
		return l.defaultDir
	case path == "~", strings.HasPrefix(path, "~/"):
		return filepath.Join(l.home, path[1:])
	default:
		return filepath.Clean(resolvePath(l.home, path))
	}
}

// logIn gives a command the directory and the variables of a [guest.Spawn].
func (a *agent) logIn(spec *guest.Command) error {
	l, err := a.loginOf(spec.User)
	if err != nil {
		return err
	}
	name := readNames().user(l.UID)
	env := a.commandDefaults().Env // again, since the image's own variables win
	spec.Dir, spec.Env = l.absolute(spec.Dir), slices.Concat([]string{"USER=" + name, "LOGNAME=" + name}, env, spec.Env)
	return nil
}

// names are those of the guest's users and groups.
type names struct{ users, groups map[int]string }

func readNames() names {
	n := names{map[int]string{}, map[int]string{}}
	users, _ := user.ParsePasswd(readAccounts("/etc/passwd")) // an image may have neither file
	groups, _ := user.ParseGroup(readAccounts("/etc/group"))
	for _, u := range slices.Backward(users) {
		n.users[u.Uid] = u.Name
	}
	for _, g := range slices.Backward(groups) {
		n.groups[g.Gid] = g.Name
	}
	return n
}

func (n names) user(id int) string  { return cmp.Or(n.users[id], strconv.Itoa(id)) }
func (n names) group(id int) string { return cmp.Or(n.groups[id], strconv.Itoa(id)) }

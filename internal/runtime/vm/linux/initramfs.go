package linux

import (
	"bytes"
	"debug/elf"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/sandpit/sandpit/internal/guest"
)

const builtinList = "modules.builtin"

var (
	bootModules = []string{"virtio_mmio", "virtio_blk", "virtio_net", "crc32c_generic", "erofs", "ext4", "overlay", "tcp_diag"}
	// privilegedModules are added if the kernel has them.
	privilegedModules = []string{"fuse", "loop", "tun", "veth", "bridge"}
	// optionalModule was renamed in Linux 6.14, whose file systems no longer ask for it by name.
	optionalModule = "crc32c_generic"
)

// Initramfs returns an archive of the init and the modules that it loads.
func (k Kernel) Initramfs(init []byte) ([]byte, error) {
	builtin, err := os.ReadFile(filepath.Join(k.modules, builtinList))
	if err != nil {
		return nil, err
	}
	a := &archive{paths: map[string]string{}, present: map[string]bool{}}
	for path := range strings.FieldsSeq(string(builtin)) {
		a.present[moduleName(path)] = true
	}
	err = filepath.WalkDir(filepath.Join(k.modules, "kernel"), func(path string, entry fs.DirEntry, err error) error {
		if err == nil && strings.Contains(entry.Name(), ".ko") {
			a.paths[moduleName(path)] = path
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	const directory, regular = 0o040755, 0o100755
	a.add("init", regular, init)
	a.add(guest.BootModules, directory, nil)
	a.add(guest.PrivilegedModules, directory, nil)
	for _, name := range bootModules {
		if err == nil && (name != optionalModule || a.paths[name] != "") {
			err = a.addModule(guest.BootModules, name)
		}
	}
	for _, name := range privilegedModules {
		if err == nil && a.paths[name] != "" {
			err = a.addModule(guest.PrivilegedModules, name)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("the kernel %s: %w\n%s", k.Path, err, advice)
	}
	a.add("TRAILER!!!", 0, nil)
	return a.Bytes(), nil
}

func moduleName(path string) string {
	name, _, _ := strings.Cut(filepath.Base(path), ".ko")
	return strings.ReplaceAll(name, "-", "_")
}

// archive is in cpio's "newc" format: https://docs.kernel.org/driver-api/early-userspace/buffer-format.html.
type archive struct {
	bytes.Buffer
	entries int
	// paths has the file of each module, and present those that need not be added.
	paths   map[string]string
	present map[string]bool
}

func (a *archive) add(name string, mode int, content []byte) {
	a.entries++
	a.WriteString("070701")
	for _, field := range []int{a.entries, mode, 0, 0, 1, 0, len(content), 0, 0, 0, 0, len(name) + 1, 0} {
		fmt.Fprintf(a, "%08x", field)
	}
	for _, part := range [][]byte{[]byte(name + "\x00"), content} {
		a.Write(part)
		a.Write(make([]byte, -a.Len()&3))
	}
}

// addModule adds a module after those that it needs. It asks the module itself, since an unpacked package has no modules.dep.
func (a *archive) addModule(dir, name string) error {
	if a.present[name] {
		return nil
	}
	a.present[name] = true
	if a.paths[name] == "" {
		return fmt.Errorf("it has no module %s", name)
	}
	module, err := os.ReadFile(a.paths[name])
	if err == nil {
		module, err = decompress(module)
	}
	if err != nil {
		return fmt.Errorf("reading its module %s: %w", name, err)
	}
	file, err := elf.NewFile(bytes.NewReader(module))
	if err != nil || file.Section(".modinfo") == nil {
		return fmt.Errorf("%s is no module", a.paths[name])
	}
	info, err := file.Section(".modinfo").Data()
	if err != nil {
		return err
	}
	_, needs, _ := strings.Cut("\x00"+string(info), "\x00depends=")
	needs, _, _ = strings.Cut(needs, "\x00")
	for needed := range strings.FieldsSeq(strings.ReplaceAll(needs, ",", " ")) {
		if err := a.addModule(dir, moduleName(needed)); err != nil {
			return err
		}
	}
	a.add(fmt.Sprintf("%s/%03d-%s", dir, a.entries, name), 0o100600, module)
	return nil
}

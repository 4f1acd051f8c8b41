package tree

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// mountPoints lists them as /proc/self/mountinfo spells them. It finds none on a system without that file.
// Device numbers would not do: a bind mount may share its parent's, and the files of one overlay may differ in theirs.
func mountPoints() (points []string) {
	table, _ := os.ReadFile("/proc/self/mountinfo")
	for line := range strings.Lines(string(table)) {
		if fields := strings.Split(line, " "); len(fields) > 4 {
			points = append(points, fields[4])
		}
	}
	return points
}

// checkNoMount fails if a directory in the cursor's is a mount point or holds one. Its removal would stop half way, too late to be undone.
func (u *unpacker) checkNoMount(name string) error {
	points := u.mountPoints()
	if len(points) == 0 {
		return nil
	}
	top, err := filepath.Abs(u.at.top)
	if err == nil {
		top, err = filepath.EvalSymlinks(top)
	}
	if err != nil {
		return err
	}
	dir := strings.NewReplacer(" ", `\040`, "\t", `\011`, "\n", `\012`, `\`, `\134`).Replace(filepath.Join(top, u.at.relative(name)))
	for _, point := range points {
		if _, within := Below(dir, point); within {
			return fmt.Errorf("%s is a directory with a mount at %s, so a copy may not replace it; copy to another name", u.at.show(name), point)
		}
	}
	return nil
}

//go:build linux

package userns

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"slices"
	"strconv"
	"strings"
)

// An idRange is one line of subuid(5) or subgid(5).
type idRange struct{ first, count uint64 }

// A mapper is a run of newuidmap or newgidmap.
type mapper struct {
	program string
	ownID   int
	ranges  []idRange
}

// args maps root to the user's own id, and the ids from 1 on to the ranges.
func (m mapper) args(pid int) []string {
	args := fmt.Sprintln(pid, 0, m.ownID, 1)
	next := uint64(1)
	for _, r := range m.ranges {
		args += fmt.Sprintln(next, r.first, r.count)
		next += r.count
	}
	return strings.Fields(args)
}

func findMappers() ([]mapper, error) {
	uids, err := findMapper("newuidmap", "/etc/subuid", os.Geteuid())
	if err != nil {
		return nil, err
	}
	gids, err := findMapper("newgidmap", "/etc/subgid", os.Getegid())
	return []mapper{uids, gids}, err
}

func findMapper(name, table string, ownID int) (mapper, error) {
	program, err := exec.LookPath(name)
	if err != nil {
		return mapper{}, err
	}
	content, err := os.ReadFile(table)
	if err != nil {
		return mapper{}, err
	}
	// Both tables name the user, never a group.
	owners := []string{strconv.Itoa(os.Geteuid())}
	if current, err := user.Current(); err == nil {
		owners = append(owners, current.Username)
	}
	ranges := parseRanges(string(content), owners)
	if len(ranges) == 0 {
		return mapper{}, fmt.Errorf("%s has no range for this user", table)
	}
	return mapper{program, ownID, ranges}, nil
}

// parseRanges returns the owners' ranges in ascending order, without the
// overlaps that the kernel would refuse.
func parseRanges(table string, owners []string) []idRange {
	var listed []idRange
	for line := range strings.Lines(table) {
		owner, numbers, _ := strings.Cut(line, ":")
		var r idRange
		if _, err := fmt.Sscanf(numbers, "%d:%d", &r.first, &r.count); err == nil && slices.Contains(owners, owner) {
			listed = append(listed, r)
		}
	}
	slices.SortFunc(listed, func(a, b idRange) int { return cmp.Compare(a.first, b.first) })

	var ranges []idRange
	var covered uint64
	for _, r := range listed {
		if first, end := max(r.first, covered), r.first+r.count; first < end {
			ranges = append(ranges, idRange{first, end - first})
			covered = end
		}
	}
	return ranges
}

// A Mapping describes the user and group ids of this process's namespace.
type Mapping struct {
	// Key is the same for namespaces that store file owners alike.
	Key string
	// Single means that root is the only user or the only group.
	Single bool
}

// CurrentMapping reads this process's mapping.
func CurrentMapping() (Mapping, error) {
	var mapping Mapping
	hash := sha256.New()
	for _, name := range []string{"/proc/self/uid_map", "/proc/self/gid_map"} {
		content, err := os.ReadFile(name)
		if err != nil {
			return Mapping{}, err
		}
		fields := strings.Fields(string(content))
		mapping.Single = mapping.Single || len(fields) == 3 && fields[2] == "1"
		fmt.Fprintln(hash, fields)
	}
	mapping.Key = fmt.Sprintf("%.4x", hash.Sum(nil))
	return mapping, nil
}

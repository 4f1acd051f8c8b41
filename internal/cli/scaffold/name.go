package scaffold

import (
	"regexp"
	"strings"

	"golang.org/x/text/unicode/norm"
)

// maxServiceName leaves room in the functions' role, whose name has at most 64 characters.
const maxServiceName = 64 - len("-production-ap-southeast-2-lambdaRole")

var (
	accents    = regexp.MustCompile(`\p{Mn}+`)
	separators = regexp.MustCompile(`[^a-z0-9]+`)
	// notText are the names that YAML would read as something else.
	notText = regexp.MustCompile(`^(true|false|null)$`)
)

// serviceName turns a directory's name into one that a service can be deployed under.
func serviceName(dir string) string {
	name := accents.ReplaceAllString(norm.NFD.String(strings.ToLower(dir)), "")
	name = strings.Trim(separators.ReplaceAllString(name, "-"), "-")
	if len(name) < 2 || name[0] < 'a' || notText.MatchString(name) {
		name = "service-" + name
	}
	return strings.TrimRight(name[:min(len(name), maxServiceName)], "-")
}

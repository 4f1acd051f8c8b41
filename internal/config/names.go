package config

import (
	"crypto/sha256"
	"encoding/hex"
	"regexp"
	"strings"
	"sync"
	"unicode"

	"golang.org/x/text/unicode/norm"
)

// These names match Serverless Framework's exactly, so that a stack deployed by
// one tool can be taken over by the other.

const (
	maxImageName   = 64
	nameHashDigits = 7
)

var (
	notAlphanumeric = regexp.MustCompile(`[^A-Za-z0-9]+`)
	notInImageName  = regexp.MustCompile(`[^A-Za-z0-9_-]+`)
	combiningMarks  = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`\p{Mn}+`) })
	spellSeparators = strings.NewReplacer("-", "Dash", "_", "Underscore")
)

// imageName need not check the first character, because a service's name starts with a letter.
func imageName(service, sandbox, stage string) string {
	name := notInImageName.ReplaceAllString(service+"-"+sandbox+"-"+stage, "")
	if len(name) <= maxImageName {
		return name
	}
	sum := sha256.Sum256([]byte(name))
	return name[:maxImageName-1-nameHashDigits] + "-" + hex.EncodeToString(sum[:])[:nameHashDigits]
}

// logicalIDPart turns "code-runner" into "CodeDashrunner".
func logicalIDPart(name string) string {
	id := notAlphanumeric.ReplaceAllString(spellSeparators.Replace(name), "")
	if id == "" {
		return ""
	}
	return strings.ToUpper(id[:1]) + id[1:]
}

func logicalID(name string) string {
	id := logicalIDPart(name)
	if !startsWithLetter(id) {
		return "S" + id
	}
	return id
}

func startsWithLetter(ascii string) bool {
	return ascii != "" && unicode.IsLetter(rune(ascii[0]))
}

// serviceNameFor turns a directory's name into a valid name for a service.
func serviceNameFor(dir string) string {
	unaccented := combiningMarks().ReplaceAllString(norm.NFD.String(dir), "")
	name := strings.Trim(notAlphanumeric.ReplaceAllString(unaccented, "-"), "-")
	if !servicePattern.MatchString(name) {
		return strings.TrimSuffix("service-"+name, "-")
	}
	return name
}

// claim reserves a name in the template for s. Two resources with one logical id would silently overwrite each other.
func (l *loader) claim(s setting, kind, name string) (ok bool) {
	if owner, taken := l.claimed[kind+" "+name]; taken {
		s.strict().refuse("its %s %s is also that of %s; rename one of the two", kind, truncate(name), owner)
		return false
	}
	l.claimed[kind+" "+name] = s.path
	return true
}

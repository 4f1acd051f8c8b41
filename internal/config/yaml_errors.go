package config

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"sort"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

const (
	tooDeep = "values are nested more than %d levels deep; flatten them"

	// maxSearchedBytes is the size of the largest file for firstFailingLine, which parses it many times.
	maxSearchedBytes = 256 << 10
)

var (
	yamlErrorText = regexp.MustCompile(`(?s)^(?:yaml: )?(?:line (\d+): )?(.*)$`)
	unknownAnchor = regexp.MustCompile(`^unknown anchor '(.*)' referenced$`)

	noBreakSpaceAfterKey     = regexp.MustCompile(`^ *[\w.-]+:\x{a0}`)
	indentedWithTab          = regexp.MustCompile(`^ *\t\s*[^#\s]`)
	indentedWithNoBreakSpace = regexp.MustCompile(`^ *\x{a0}[ \x{a0}]*[\w.-]+:(\s|$)`)
)

// explainYAMLError turns a syntax error into its line and a message with a next step.
func explainYAMLError(text string, err error) (line int, message string) {
	match := yamlErrorText.FindStringSubmatch(err.Error())
	line, _ = strconv.Atoi(match[1])
	cause := match[2]
	if strings.HasPrefix(cause, "exceeded max depth") {
		return line, fmt.Sprintf(tooDeep, maxDepth)
	}

	lines := strings.SplitAfter(text, "\n")
	if len(text) <= maxSearchedBytes {
		line = firstFailingLine(lines, err)
	}
	line = min(max(line, 1), len(lines))
	badLine := lines[line-1]

	if first := findLine(text, noBreakSpaceAfterKey.MatchString); first > 0 && first <= line {
		return first, "a no-break space follows the colon, as in text copied from a web page; retype it as a plain space"
	}

	advice := "check the indentation here, and put quotes around a value that holds \": \" or starts with a symbol"
	switch name := unknownAnchor.FindStringSubmatch(cause); {
	case indentedWithTab.MatchString(badLine):
		return line, "this line is indented with a tab, which YAML does not allow; use spaces"
	case strings.HasPrefix(badLine, "```"):
		return line, "this line is a Markdown code fence; remove it"
	case name != nil:
		return line, fmt.Sprintf(`*%s names no anchor; define &%[1]s above it, or put quotes around text that starts with "*"`, truncate(name[1]))
	case strings.Contains(cause, "','") && strings.Contains(badLine, "${"):
		advice = "inside { } or [ ], put quotes around a ${...} variable"
	case strings.Contains(cause, "','"):
		advice = "check that each { or [ is closed"
	case strings.Contains(cause, "end of stream"):
		advice = "check that each quote is closed"
	case strings.Contains(cause, "escape"), strings.Contains(cause, "hexdecimal"):
		advice = "use single quotes around text with backslashes"
	case strings.Contains(cause, "control characters"):
		advice = "remove the invisible character"
	}
	return line, fmt.Sprintf("invalid YAML (%s); %s", cause, advice)
}

// firstFailingLine returns how many lines it takes for the parser to fail with
// err. The parser's own number is often that of the enclosing block, or absent.
func firstFailingLine(lines []string, err error) int {
	return sort.Search(len(lines), func(count int) bool {
		partial := syntaxError(strings.Join(lines[:count], ""))
		return partial != nil && partial.Error() == err.Error()
	})
}

func syntaxError(text string) error {
	for decoder := yaml.NewDecoder(strings.NewReader(text)); ; {
		if err := decoder.Decode(new(yaml.Node)); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
	}
}

// findLine returns the number of the first line that matches, or zero.
func findLine(text string, matches func(line string) bool) int {
	number := 0
	for line := range strings.Lines(text) {
		number++
		if matches(line) {
			return number
		}
	}
	return 0
}

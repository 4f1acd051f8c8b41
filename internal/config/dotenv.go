package config

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
)

// readDotenv returns the variables that dotenv files add to the process's own.
// The first file to define a name wins.
func (l *loader) readDotenv(useDotenv setting, stage string) map[string]string {
	places := []string{l.variables.dir}
	if _, isBool := parseBool(useDotenv.value.text); !isBool {
		for _, item := range useDotenv.list() {
			if path, ok := item.text(); ok {
				places = append(places, absolute(l.variables.dir, path))
			}
		}
	}

	values := map[string]string{}
	l.variables.dotenvFiles = map[string][]string{}
	for _, path := range dotenvFiles(places, stage) {
		content := l.files.text(path)
		for name, value := range parseDotenv(l.report, content.at.file, content.text) {
			l.variables.dotenvFiles[name] = append(l.variables.dotenvFiles[name], content.at.file)
			_, inProcess := os.LookupEnv(name)
			if _, defined := values[name]; !defined && !inProcess {
				values[name] = value
			}
		}
	}
	return values
}

func dotenvFiles(places []string, stage string) []string {
	var files []string
	for _, place := range places {
		if !isDirectory(place) {
			files = append(files, place)
			continue
		}
		for _, name := range []string{".env." + stage, ".env"} {
			// A directory called .env is someone's Python environment.
			if path := filepath.Join(place, name); !isDirectory(path) {
				files = append(files, path)
			}
		}
	}
	return files
}

func isDirectory(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

var (
	// U+FEFF counts as a space, as in JavaScript. Joining two files with cat can leave one at the start of a line.
	dotenvName = regexp.MustCompile(`^[\t\p{Zs}\x{feff}]*(?:export[ \t]+)?([\w.-]+)(?:[\t\p{Zs}]*=|: )`)
	// A quoted value may span lines, and only a comment may follow it.
	dotenvQuoted  = regexp.MustCompile(`^[ \t]*("(?:\\"|[^"])*"|'[^']*'|` + "`[^`]*`" + `)[\t\p{Zs}]*(?:#.*)?(?:\n|$)`)
	dotenvComment = regexp.MustCompile(`[ \t]#.*`)
	dotenvEscapes = strings.NewReplacer(`\n`, "\n", `\r`, "\r", `\"`, `"`)
)

// parseDotenv reads KEY=value lines. If a key is repeated, the last value wins. No library is used, because those for Go all
// expand $OTHER, which this format must not.
//
// Other tools share these files, so a malformed line is only a warning. The warning omits the line, which may be a secret.
func parseDotenv(r *report, file, text string) map[string]string {
	values := map[string]string{}
	for at := (position{file: file, line: 1}); text != ""; {
		line, rest, _ := strings.Cut(text, "\n")
		if match := dotenvName.FindStringSubmatch(line); match != nil {
			var value string
			var closed bool
			value, rest, closed = cutDotenvValue(text[len(match[0]):])
			if !closed {
				r.add(warning, at, match[1], "the value's opening quote has no closing quote at the end of a line, so it is taken as part of the value")
			}
			values[match[1]] = value
		} else if content := strings.TrimSpace(line); content != "" && content[0] != '#' {
			r.add(warning, at, "", "this line is skipped; write KEY=value, or start a comment with #")
		}
		at.line += strings.Count(text[:len(text)-len(rest)], "\n")
		text = rest
	}
	return values
}

// cutDotenvValue splits text into the value that it starts with and the lines after that.
func cutDotenvValue(text string) (value, rest string, quotesClosed bool) {
	if match := dotenvQuoted.FindStringSubmatch(text); match != nil {
		quoted := match[1]
		value = quoted[1 : len(quoted)-1]
		if quoted[0] == '"' {
			value = dotenvEscapes.Replace(value)
		}
		return value, text[len(match[0]):], true
	}
	value, rest, _ = strings.Cut(text, "\n")
	value = strings.TrimSpace(dotenvComment.ReplaceAllString(value, ""))
	return value, rest, strings.IndexAny(value, "\"'`") != 0
}

package filter

import (
	"strings"
	"testing"
)

const (
	trail = `{"eventType":"UpdateTrail","sourceIPAddress":"111.111.111.111","arrayKey":["value","another value"],` +
		`"objectList":[{"name":"a","id":1},{"name":"b","id":2}],"SomeObject":null,"ThisFlag":true,"cluster.name":"c"}`
	users = `{"user":{"id":1,"email":"John.Stiles@example.com"},"users":[{"id":2,"email":"John.Doe@example.com"},` +
		`{"id":3,"email":"Jane.Doe@example.com"}],"actions":["GET","PUT","DELETE"],"coordinates":[[0,1,2],[4,5,6],[7,8,9]]}`
	access = `127.0.0.1 Prod frank [10/Oct/2000:13:25:15 -0700] "GET /index.html HTTP/1.0" 404 1534`

	badRequest, unauthorized = "[ERROR 400] BAD REQUEST", "[ERROR 401] UNAUTHORIZED REQUEST"
	missing, invalid         = "[ERROR 419] MISSING ARGUMENTS", "[ERROR 420] INVALID ARGUMENTS"

	get, post       = "INFO 09/25/2014 12:00:00 GET /service/resource/67 1200", "INFO 09/25/2014 12:00:01 POST /service/resource/67/part/111 1310"
	warning, failed = "WARNING 09/25/2014 12:00:02 Invalid user request", "ERROR 09/25/2014 12:00:02 Failed to process request"
)

type lines = []string

// examples are those of AWS's documentation, with lines that must not match added.
var examples = []struct {
	pattern         string
	matches, misses lines
}{
	{``, lines{"", "any"}, nil},
	{`" "`, lines{"any"}, nil},
	{`ERROR`, lines{badRequest, "Exiting with ERRORCODE: -1"}, lines{"error"}},
	{`ERROR ARGUMENTS`, lines{missing, invalid}, lines{badRequest, unauthorized}},
	{`?ERROR ?ARGUMENTS`, lines{badRequest, missing, "ARGUMENTS"}, lines{"INFO"}},
	{`?ERROR ?ARGUMENTS REQUEST`, lines{"[INFO] REQUEST FAILED", badRequest}, lines{missing}},
	{`"INTERNAL SERVER ERROR"`, lines{"[ERROR 500] INTERNAL SERVER ERROR"}, lines{"SERVER INTERNAL ERROR"}},
	{`ERROR -ARGUMENTS`, lines{badRequest, unauthorized}, lines{missing, invalid, "INFO"}},
	{`"ERROR" - "Exiting"`, lines{badRequest}, lines{"Exiting with ERRORCODE: -1"}},
	{`"say \"é\" \\"`, lines{`I say "é" \`}, lines{`say "é" `}},

	{`%AUTHORIZED%`, lines{unauthorized, "[SUCCESS 200] AUTHORIZED REQUEST"}, lines{badRequest}},
	{`%^[hc]at%`, lines{"hat", "cats"}, lines{"that"}},
	{`%[hc]at$%`, lines{"that"}, lines{"cats"}},
	{`%colou?r%`, lines{"color", "colour"}, lines{"colouur"}},
	{`%^a{3,5}$%`, lines{"aaa", "aaaaa"}, lines{"aa", "aaaaaa"}},
	{`%^a{,2}b{1,}$%`, lines{"b", "aabb"}, lines{"aaab"}},
	{`%^starting|^initializing|^shutting down%`, lines{"starting up", "shutting down now"}, lines{"skipping initializing"}},
	{`%\[.\]%`, lines{"[a]", "[]]", "[ ]"}, lines{"[ab]"}},
	{`%10\.10\.0\.1%`, lines{"10.10.0.1"}, lines{"10010,051"}},
	{`%\x28\d\s\w\x3A%`, lines{"(1 a:"}, lines{"(a a:"}},

	{`{ $.eventType = "UpdateTrail" }`, lines{trail, "12:00 INFO " + trail}, lines{users, "UpdateTrail", trail[:30]}},
	{`{$.eventType=Update*}`, lines{trail}, lines{`{"eventType":"NoUpdate"}`}},
	{`{ $.a = *Event }`, lines{`{"a":"PutEvent"}`}, lines{`{"a":"EventId"}`}},
	{`{ $.a = Ev*ent }`, lines{`{"a":"Ev*ent"}`}, lines{`{"a":"Event"}`}},
	{`{ $.sourceIPAddress != 123.123.* }`, lines{trail}, lines{`{"sourceIPAddress":"123.123.0.1"}`, users}},
	{`{ $.arrayKey[0] = "value" }`, lines{trail}, lines{`{"arrayKey":"value"}`, `{"arrayKey":[]}`}},
	{`{ $.objectList[1].id = 2 }`, lines{trail}, lines{`{"objectList":[2,2]}`}},
	{`{ $.eventType = %Trail% }`, lines{trail}, lines{`{"other":"Trail"}`}},
	{`{ $.arrayKey[*] = %val.{2}% }`, lines{trail}, lines{`{"arrayKey":["val"]}`}},
	{`{ $.* = %111\.111\.111\.1[0-9]{1,2}% }`, lines{trail}, lines{users}},
	{`{ $.['cluster.name'] = "c" }`, lines{trail}, lines{`{"cluster":{"name":"c"}}`}},
	{`{ $.SomeObject IS NULL }`, lines{trail}, lines{users, `{"SomeObject":{}}`}},
	{`{ $.ThisFlag IS TRUE }`, lines{trail}, lines{`{"ThisFlag":false}`, `{"ThisFlag":"true"}`}},
	{`{ $.ThisFlag IS FALSE }`, lines{`{"ThisFlag":false}`}, lines{trail}},
	{`{ $.SomeObject NOT EXISTS }`, lines{users}, lines{trail, "no JSON"}},
	{`{ $.users != 1 }`, lines{`{"users":2}`}, lines{users, `{"users":1}`}},
	{`{ $.latency = * }`, lines{`{"latency":50}`}, lines{users}},
	{`{ $.bandwidth > 75 }`, lines{`{"bandwidth":75.5}`}, lines{`{"bandwidth":75}`, `{"bandwidth":"Inf"}`}},
	{`{ $.a >= 60 && $.b <= +5 && $.c < 10e-3 }`, lines{`{"a":60,"b":5,"c":0}`}, lines{`{"a":60,"b":5,"c":0.01}`}},
	{`{ $.errorCode = 400}`, lines{`{"errorCode":400}`}, lines{`{"errorCode":4000}`}},
	{`{ $.number[0] = 1e+3 }`, lines{`{"number":[1000]}`}, lines{`{"number":[1]}`}},
	{`{ ($.user.id = 1) && ($.users[0].email = "John.Doe@example.com") }`, lines{users}, lines{trail}},
	{`{ $.user.email = "John.Stiles@example.com" || $.coordinates[0][1] = "nonmatch" && $.actions[2] = "nonmatch" }`, lines{users}, nil},
	{`{ ($.user.email = "John.Stiles@example.com" || $.coordinates[0][1] = "nonmatch") && $.actions[2] = "nonmatch" }`, nil, lines{users}},
	{`{ ($.user.id = 2 && $.users[0].email = "nonmatch") || $.actions[2] = "GET" }`, nil, lines{users}},

	{`[ip=%127\.0\.0\.[1-9]%, user, username, timestamp, request =*.html*, status_code = 4*, bytes]`, lines{access}, lines{"1" + access[3:], get}},
	{`[..., request =*.html*, status_code = 4*, bytes]`, lines{access}, lines{access + " more", "a.html 404"}},
	{`[..., request=*.html*, status_code=4*,]`, lines{access}, lines{get}},
	{`[ip, user=Prod, ..., bytes > 1000]`, lines{access}, lines{"a Prod 1000"}},
	{`[ip, user, username, timestamp="10/Oct/2000:13:25:15 -0700", ...]`, lines{access}, lines{get}},
	{`[ip, user, username, timestamp, request =*.html*, status_code = 404 || status_code = 410, bytes]`, lines{access}, lines{strings.Replace(access, "404", "403", 1)}},
	{`[w1=ERROR, w2]`, lines{failed}, lines{get, warning, "ERROR"}},
	{`[w1=ERROR || w1=WARNING, w2]`, lines{failed, warning}, lines{get}},
	{`[w1!=ERROR && w1!=WARNING, w2]`, lines{get, post}, lines{failed, warning}},
	{`[a, (b=1 || b=2) && c=3, c]`, lines{"x 2 3"}, lines{"x 2 4", "x 3 3"}},
	{`[logLevel, date, time, method, url=%/service/resource/[0-9]+$%, response_time]`, lines{get}, lines{post}},
	{`[logLevel, date, time, method, url=%/service/resource/[0-9]+/part/[0-9]+$%, response_time]`, lines{post}, lines{get}},
	{`[]`, lines{access}, nil},
}

func TestDocumentedExamples(t *testing.T) {
	for _, example := range examples {
		pattern, err := Parse(example.pattern)
		if err != nil {
			t.Errorf("%s: %v", example.pattern, err)
			continue
		}
		for want, texts := range map[bool]lines{true: example.matches, false: example.misses} {
			for _, text := range texts {
				if pattern.Match(text) != want {
					t.Errorf("%s: want %v for %s", example.pattern, want, text)
				}
			}
		}
	}
}

var refusals = map[string]string{
	`%something!%`:                     `at character 11, a regular expression cannot have '!', nor any group; write \x21`,
	`%(?i)error%`:                      `cannot have '('`,
	`%é%`:                              "only ASCII",
	`%[a%`:                             "missing closing ]",
	`%a`:                               `ends too soon; add "%"`,
	`%%`:                               "is empty",
	`%a{999}b{999}c{999}%`:             "repeats too much",
	`"open`:                            `add the closing "`,
	`ERROR: disk`:                      `at character 1, a term with other characters than letters, digits and _ needs double quotes; write "ERROR:"`,
	`ERROR ?`:                          "add a term",
	`{ $.a = 1`:                        `add "}"`,
	`{ $.a = 1 } b`:                    "expected the end of the pattern",
	`{ }`:                              "expected a selector",
	`{ a = 1 }`:                        "expected a selector",
	`{ $.a == 1 }`:                     "expected a number, a word",
	`{ $.a > b }`:                      "expected a number",
	`{ $.a = b@c }`:                    `expected "}", found "@c }"`,
	`{ ($.a = 1 }`:                     `expected ")"`,
	`{ $.a EXISTS }`:                   "but not EXISTS",
	`{ $.a IS NOT NULL }`:              "expected NULL, TRUE or FALSE",
	`{ $.*.a[*] = 1 }`:                 "only one *",
	`{$.*=1 ||$.*=2 ||$.*=3 ||$.*=4}`:  "only 3 selectors",
	`{ $.a=%a% && $.b=%b% && $.c=%c%}`: "only 2 regular expressions",
	`[a, b`:                            `add "]"`,
	`[ERROR] disk`:                     "expected the end of the pattern",
	`[a b]`:                            "expected one of =",
	`[a, a]`:                           "two fields are named a",
	`[a=1 && b=2]`:                     "no field is named b",
	`[..., a, ...]`:                    "only one ...",
	strings.Repeat("é", 1025):          "has 1025 characters",
}

func TestRefusals(t *testing.T) {
	for pattern, want := range refusals {
		if _, err := Parse(pattern); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40s: got %v, want %q", pattern, err, want)
		}
	}
}

// hostileLines are as long as a guest's can be.
func hostileLines() map[string]string {
	texts := map[string]string{}
	for _, unit := range []string{"a", "[ ", `" `, `{"a":`, "a "} {
		texts[unit] = strings.Repeat(unit, 64<<10/len(unit))
	}
	return texts
}

func BenchmarkHostileLines(b *testing.B) {
	for _, text := range []string{`%a*a*a*a*a*b%`, `{ $.a.* = 1 }`, `[a, ..., z=*b*]`} {
		pattern, err := Parse(text)
		if err != nil {
			b.Fatal(err)
		}
		for unit, line := range hostileLines() {
			b.Run(text+"/"+unit, func(b *testing.B) {
				b.SetBytes(int64(len(line)))
				for b.Loop() {
					pattern.Match(line)
				}
			})
		}
	}
}

func FuzzPattern(f *testing.F) {
	for _, example := range examples {
		for _, line := range append(example.matches, example.misses...) {
			f.Add(example.pattern, line)
		}
	}
	for pattern := range refusals {
		f.Add(pattern, "")
	}
	others := lines{`[a, b]`, `[..., a=1]`, `{ $.a = 1 }`}
	f.Fuzz(func(t *testing.T, text, line string) {
		phrase, err := Parse(`"` + strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(text[:min(len(text), 500)]) + `"`)
		if err != nil || !phrase.Match(line+text) {
			t.Errorf("as a phrase, it does not find itself: %v", err)
		}
		pattern, err := Parse(text)
		if err != nil {
			return
		}
		shared := &Line{Text: line}
		for _, other := range others {
			earlier, _ := Parse(other)
			earlier.MatchLine(shared)
		}
		if pattern.MatchLine(shared) != pattern.Match(line) {
			t.Error("the answer depends on the patterns that saw the line before")
		}
	})
}

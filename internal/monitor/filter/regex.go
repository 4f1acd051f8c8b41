package filter

import (
	"errors"
	"regexp"
	"regexp/syntax"
	"strings"
)

const (
	// regexSymbols are the documented symbols and operators, and the space that the documented examples use.
	regexSymbols = `:_#=@/;,- ^$?[]{}|\*+.`
	// maxSteps bounds the work for each byte of a line. Only counted repeats can make a pattern exceed it.
	maxSteps = 2500
)

// openMinimum finds {,n}, which Go would take for text. The first branch steps over escapes.
var openMinimum = regexp.MustCompile(`\\.|\{,\d+\}`)

// regex reads what follows an opening %.
func (p *parser) regex() func(string) bool {
	start := p.at
	source := p.while(func(c rune) bool { return isWordRune(c) || strings.ContainsRune(regexSymbols, c) })
	if p.at < len(p.text) && p.text[p.at] != '%' {
		if c := p.text[p.at]; c < 0x80 {
			p.fail(`a regular expression cannot have %q, nor any group; write \x%02X to match that character`, c, c)
		} else {
			p.fail("a regular expression can have only ASCII; match other text with a phrase in double quotes")
		}
	}
	p.need("%")
	end := p.at
	p.at = start
	compiled, err := compile(source)
	p.regexes++
	if p.regexes > maxRegexes {
		p.fail("a pattern can have only %d regular expressions; join some with |", maxRegexes)
	} else if err != nil {
		p.fail("%v", err)
	}
	if p.err != nil {
		p.at = len(p.text)
		return nil
	}
	p.at = end
	return compiled.MatchString
}

func compile(source string) (*regexp.Regexp, error) {
	if source == "" {
		return nil, errors.New("the regular expression is empty; write it between the two % signs")
	}
	source = openMinimum.ReplaceAllStringFunc(source, func(found string) string { return strings.Replace(found, "{,", "{0,", 1) })
	tree, err := syntax.Parse(source, syntax.Perl)
	if mistake, ok := errors.AsType[*syntax.Error](err); ok {
		return nil, errors.New("the regular expression is not valid: " + mistake.Code.String() + " in `" + mistake.Expr + "`")
	} else if err != nil {
		return nil, err
	}
	if program, err := syntax.Compile(tree.Simplify()); err != nil || len(program.Inst) > maxSteps {
		return nil, errors.New("the regular expression repeats too much; use smaller counts in its {m,n}")
	}
	return regexp.Compile(source)
}

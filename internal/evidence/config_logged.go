package evidence

import (
	"regexp"
	"slices"
	"strings"

	"github.com/samber/lo"
)

// maxBlocks is how many logged blocks are kept. A consumer logs one each time it starts.
const maxBlocks = 100_000

var (
	blockHeader = regexp.MustCompile(`(\w*Config) values:`)
	// blockEntry is not anchored: a collector puts its prefix before each line, or joins the lines.
	blockEntry = regexp.MustCompile(`(?:^|[\s"])([a-z]+(?:\.[a-z]+)+)([ \t]*= ?)[ \t]*(\[[^\]]*\]|[^\s"\\]*)`)
	// lineSource is the container, where docker compose logs or kubectl logs --prefix mixes several.
	lineSource = regexp.MustCompile(`^([\w.-]+) +\||^\[(pod/\S+)\]`)
	// escapes are those of JSON and of syslog.
	escapes = strings.NewReplacer(`\n`, " ", `\t`, " ", `\r`, " ", `\u0009`, " ", `\u000a`, " ", `\u000A`, " ", `\u003d`, "=", "#012", " ", "#011", " ")
)

// blockParser finds the "ConsumerConfig values:" of a log.
type blockParser struct {
	number int
	blocks []*document
	// open is each source's current block. It is nil within another client's.
	open map[string]*document
	// hasHeader means that a block had its first line. bare counts the entries that could be lines of a
	// properties file, and foreign means that a setting was written as no block has it.
	hasHeader, foreign bool
	bare               int
}

func (p *blockParser) line(line string) {
	p.number++
	if p.number < 10_000 && !p.foreign && !p.hasHeader && strings.ContainsAny(line, "=:") && relatedKey.MatchString(squash(line)) {
		m := blockEntry.FindStringSubmatch(escapes.Replace(line))
		p.foreign = m == nil || m[2] != " = " || !slices.Contains(clientNames, m[1])
	}
	has := func(s string) bool { return strings.Contains(line, s) }
	if strings.HasPrefix(strings.TrimSpace(line), "#") || !has("Config values:") && !has(" = ") && !slices.ContainsFunc(clientNames, has) {
		return
	}
	source := submatch(lineSource, line)
	line = escapes.Replace(line)
	for {
		header := blockHeader.FindStringSubmatchIndex(line)
		if header == nil {
			p.entries(source, line)
			return
		}
		p.entries(source, line[:header[0]])
		if len(p.open) < maxBlocks {
			p.open[source] = nil
		}
		p.hasHeader = true
		if line[header[2]:header[3]] == "ConsumerConfig" {
			p.begin(source)
		}
		line = line[header[1]:]
	}
}

func (p *blockParser) begin(source string) *document {
	block := &document{line: p.number}
	if len(p.blocks) < maxBlocks {
		p.blocks, p.open[source] = append(p.blocks, block), block
	}
	return block
}

func (p *blockParser) entries(source, line string) {
	block, inBlock := p.open[source]
	if inBlock && block == nil {
		return
	}
	for _, m := range blockEntry.FindAllStringSubmatch(line, -1) {
		key := m[1]
		if !slices.Contains(clientNames, key) {
			continue
		}
		comesAgain := block != nil && slices.ContainsFunc(block.pairs, func(earlier pair) bool { return earlier.key == key })
		if m[2] != " = " && (!p.hasHeader || block == nil || comesAgain) { // It is no line of a block, not even a retyped one.
			continue
		}
		if strings.HasPrefix(line, key) {
			p.bare++
		}
		// A setting that comes again is the next consumer's, in lines that were picked with grep.
		if block == nil || comesAgain {
			block = p.begin(source)
		}
		block.add(strings.Clone(key), strings.Clone(m[3]))
	}
}

// isLog reports whether the input is logged blocks, and not properties that have spaces around their =.
func (p *blockParser) isLog() bool {
	groups := lo.CountBy(p.blocks, func(d *document) bool {
		return slices.ContainsFunc(d.pairs, func(p pair) bool { return p.key == groupID })
	})
	return p.hasHeader || len(p.blocks) > 0 && !p.foreign && (p.bare == 0 || groups > 1)
}

// documents leaves out a block that repeats an earlier one, as each thread's and each restart's does.
func (p *blockParser) documents() []document {
	return lo.FromSlicePtr(lo.UniqBy(p.blocks, func(d *document) string {
		return strings.Join(lo.Map(d.pairs, func(p pair, _ int) string { return p.key + "=" + p.value }), "\n")
	}))
}

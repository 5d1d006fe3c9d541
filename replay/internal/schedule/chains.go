package schedule

import "maps"

// What the chains cost in memory: a link for each record, and an entry of a map for each key.
const linkCost, chainCost = 12, 30

const blockLinks = 1024

// links is the memory that the chains of all partitions share. It holds no pointers, so the garbage collector passes over it.
type links struct {
	blocks []*linkBlock
	// made is how many links there are, and free the first of a list of unused ones, plus one.
	made, free   uint32
	used, chains int
}

type linkBlock struct {
	offsets [blockLinks]int64
	next    [blockLinks]uint32
}

func (l *links) size() int              { return l.used*linkCost + l.chains*chainCost }
func (l *links) offset(i uint32) *int64 { return &l.blocks[i/blockLinks].offsets[i%blockLinks] }
func (l *links) next(i uint32) *uint32  { return &l.blocks[i/blockLinks].next[i%blockLinks] }

func (l *links) take(offset int64) (i uint32) {
	if l.used++; l.free > 0 {
		i, l.free = l.free-1, *l.next(l.free - 1)
	} else {
		if i, l.made = l.made, l.made+1; int(i/blockLinks) == len(l.blocks) {
			l.blocks = append(l.blocks, new(linkBlock))
		}
	}
	*l.offset(i) = offset
	return i
}

func (l *links) giveBack(i uint32) {
	*l.next(i), l.free = l.free, i+1
	if l.used--; l.used == 0 && len(l.blocks) > 1 {
		l.blocks, l.made, l.free = nil, 0, 0
	}
}

// chains has, for the keys of one partition, the offsets of the records that have been read and are in no key queue.
type chains struct {
	links *links
	byKey map[uint64]chain
	// most is how many keys byKey has held at once.
	most int
}

// chain is a ring of links, in order of offset.
type chain struct {
	last  uint32
	shelf shelf
}

// push adds a key's newest offset, and pushFront its oldest.
func (c *chains) push(key uint64, offset int64) {
	ch, added := c.insert(key, offset)
	ch.last = added
	c.byKey[key] = ch
}

func (c *chains) pushFront(key uint64, offset int64, to shelf) {
	ch, _ := c.insert(key, offset)
	ch.shelf = to
	c.byKey[key] = ch
}

// insert puts an offset between a chain's last link and its first.
func (c *chains) insert(key uint64, offset int64) (ch chain, added uint32) {
	added = c.links.take(offset)
	ch, found := c.byKey[key]
	if !found {
		ch.last, *c.links.next(added) = added, added
		c.links.chains++
		c.most = max(c.most, len(c.byKey)+1)
		return ch, added
	}
	*c.links.next(added), *c.links.next(ch.last) = *c.links.next(ch.last), added
	return ch, added
}

// first returns a key's oldest offset, if it has any.
func (c *chains) first(key uint64) (offset int64, found bool) {
	ch, found := c.byKey[key]
	if !found {
		return 0, false
	}
	return *c.links.offset(*c.links.next(ch.last)), true
}

// pop removes a key's oldest offset.
func (c *chains) pop(key uint64) {
	last := c.byKey[key].last
	first := *c.links.next(last)
	*c.links.next(last) = *c.links.next(first)
	c.links.giveBack(first)
	if first != last {
		return
	}
	delete(c.byKey, key)
	c.links.chains--
	if c.most > blockLinks && len(c.byKey) < c.most/4 { // A map keeps its room.
		c.byKey, c.most = maps.Collect(maps.All(c.byKey)), len(c.byKey)
	}
}

func (c *chains) clear() {
	for _, ch := range c.byKey {
		for i, last := *c.links.next(ch.last), false; !last; {
			next := *c.links.next(i)
			c.links.giveBack(i)
			i, last = next, i == ch.last
		}
	}
	c.links.chains -= len(c.byKey)
	c.byKey, c.most = map[uint64]chain{}, 0
}

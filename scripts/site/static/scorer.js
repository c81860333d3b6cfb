/* Ranks search results. Sphinx alone counts a page's best word, so a how-to with the heading
 * "Get each sample's file name" would be one of forty for "file name". Here a page comes first if
 * one heading has every word, and its result leads to that heading. The weights are Sphinx's. */
var Scorer = {
  objNameMatch: 11,
  objPartialMatch: 6,
  objPrio: { 0: 15, 1: 5, 2: -5 },
  objPrioDefault: 0,
  title: 15,
  partialTitle: 7,
  term: 5,
  partialTerm: 2,

  score(result) {
    const [page, title, anchor, , score] = result;
    const stems = (text) => splitQuery(text.toLowerCase()).map((w) => new Stemmer().stemWord(w));
    const wanted = stems(new URLSearchParams(location.search).get("q"));
    for (const [heading, places] of anchor ? [] : Object.entries(Search._index.alltitles)) {
      const place = places.find(([file]) => Search._index.docnames[file] === page);
      if (place && wanted.every((word) => stems(heading).includes(word))) {
        if (place[1]) result.splice(1, 2, `${title} > ${heading}`, `#${place[1]}`);
        return score + (page.startsWith("how-to/") ? 10 : 8);
      }
    }
    return score;
  },
};

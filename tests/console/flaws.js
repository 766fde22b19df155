() => {
  const canvas = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });

  // Of the colours painted one over another, as WCAG defines it.
  function luminance(colours) {
    for (const colour of ["white", ...colours]) {
      canvas.fillStyle = colour;
      canvas.fillRect(0, 0, 1, 1);
    }
    const [r, g, b] = [...canvas.getImageData(0, 0, 1, 1).data]
      .map((byte) => byte / 255)
      .map((part) => (part <= 0.04045 ? part / 12.92 : ((part + 0.055) / 1.055) ** 2.4));
    return 0.2126 * r + 0.7152 * g + 0.0722 * b;
  }

  function contrast(element) {
    const behind = [];
    for (let each = element; each; each = each.parentElement) {
      behind.unshift(getComputedStyle(each).backgroundColor);
    }
    const pair = [behind, [...behind, getComputedStyle(element).color]].map(luminance);
    return (Math.max(...pair) + 0.05) / (Math.min(...pair) + 0.05);
  }

  // A name or an id may be too long for any line, but a word of prose is not.
  function hasBrokenWord(text) {
    return [...text.data.matchAll(/(?<!\S)[a-z]{2,14}(?![^\s.,:])/gi)].some(({ 0: word, index }) => {
      const range = new Range();
      range.setStart(text, index);
      range.setEnd(text, index + word.length);
      return new Set([...range.getClientRects()].map(({ top }) => top)).size > 1;
    });
  }

  const flaws = document.getAnimations().map((each) => `motion: ${each.animationName}`);
  for (const element of document.body.querySelectorAll("*")) {
    if (!element.checkVisibility() || element.closest("svg, .unseen, [aria-hidden]")) continue;
    const note = (flaw) => flaws.push(`${flaw}: ${element.outerHTML.slice(0, 100)}`);
    const hasText = [...element.childNodes].some((node) => node instanceof Text && node.data.trim());
    if (hasText && contrast(element) < 4.5) note("faint");
    const texts = [...element.childNodes].filter((node) => node instanceof Text);
    if (texts.some(hasBrokenWord)) note("broken word");
    const isCut = element.parentElement.closest(".name");
    const { right } = element.getBoundingClientRect();
    if (!isCut && right > document.documentElement.clientWidth + 1) note("sticks out");
    if (element.matches("input:placeholder-shown")) {
      const { font, paddingLeft, paddingRight } = getComputedStyle(element);
      const room = element.clientWidth - parseFloat(paddingLeft) - parseFloat(paddingRight);
      canvas.font = font;
      if (canvas.measureText(element.placeholder).width > room) note("placeholder cut");
    }
    const hasName = element.ariaLabel || element.labels?.length || (element.matches("button, a") && element.textContent);
    if (element.matches("input, textarea, select, button, a") && !hasName) note("nameless");
  }
  return flaws;
}

// Gives what a reader could not read inside the elements that match `scope`, from the styles that the browser computed.
scope => {
  const paint = document.createElement("canvas").getContext("2d", {willReadFrequently: true});
  const blend = layers => {
    paint.clearRect(0, 0, 1, 1);
    for (const [colour, opacity] of [["white", 1], ...layers]) {
      Object.assign(paint, {fillStyle: colour, globalAlpha: opacity});
      paint.fillRect(0, 0, 1, 1);
    }
    const [r, g, b] = [...paint.getImageData(0, 0, 1, 1).data].map(v => v / 255)
      .map(v => v <= 0.04045 ? v / 12.92 : ((v + 0.055) / 1.055) ** 2.4);
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
  };
  const lineage = element => element ? [...lineage(element.parentElement), element] : [];
  const opacity = element => lineage(element).reduce((all, one) => all * getComputedStyle(one).opacity, 1);
  const holds = (box, x, y) => box.left <= x && x <= box.right && box.top <= y && y <= box.bottom;
  const faults = [];
  let texts = 0;
  for (const root of document.querySelectorAll(scope)) {
    const edge = root.getBoundingClientRect();
    const walker = document.createTreeWalker(root, NodeFilter.SHOW_TEXT);
    const bars = [...root.querySelectorAll(".mark-rect.role-mark path[fill]")].map(bar => [bar, bar.getBoundingClientRect()]);
    while (walker.nextNode()) {
      const text = walker.currentNode.data.trim(), element = walker.currentNode.parentElement;
      if (!text || !element.checkVisibility({opacityProperty: true}) || element.closest("select, .vega-actions")) continue;
      const range = new Range();
      range.selectNode(walker.currentNode);
      const box = range.getBoundingClientRect(), style = getComputedStyle(element), svg = element.closest("svg");
      const ground = lineage(element).map(one => [getComputedStyle(one).backgroundColor, 1]);
      for (const [bar, around] of svg ? bars : []) {
        if (holds(around, box.x + box.width / 2, box.y + box.height / 2)) ground.push([getComputedStyle(bar).fill, opacity(bar)]);
      }
      const [back, front] = [blend(ground), blend([...ground, [svg ? style.fill : style.color, opacity(element)]])];
      const contrast = Math.max(back / front, front / back);
      const size = parseFloat(style.fontSize) * (svg ? svg.getBoundingClientRect().width / svg.viewBox.baseVal.width : 1);
      if (contrast < 4.5) faults.push(`contrast ${contrast.toFixed(1)}: ${text}`);
      if (size < 9) faults.push(`${size.toFixed(1)} px: ${text}`);
      if (box.left < edge.left - 1 || box.right > Math.min(edge.right, innerWidth) + 1) faults.push(`cut off: ${text}`);
      texts++;
    }
  }
  return texts ? faults : ["no text"];
}

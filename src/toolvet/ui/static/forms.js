// Adds and removes the items of lists, and shows the chosen input of a union.

function showChosenInput(select) {
  for (const input of select.closest(".argument").querySelectorAll(":scope > [data-input]")) {
    input.hidden = input.dataset.input !== select.value;
  }
}

function addItem(button) {
  const template = button.previousElementSibling;
  const number = button.dataset.next++;
  template.insertAdjacentHTML("beforebegin", template.innerHTML.replaceAll(`${button.dataset.add}.#`, `${button.dataset.add}.${number}`));
  template.previousElementSibling.querySelector("textarea, input, select, button").focus();
}

function removeItem(button) {
  const item = button.parentElement;
  item.parentElement.querySelector(":scope > [data-add]").focus();
  item.remove();
}

addEventListener("change", (event) => event.target.name?.endsWith(":as") && showChosenInput(event.target));

addEventListener("click", ({ target, detail }) => {
  if (target.matches("[data-add]")) addItem(target);
  else if (target.matches("[data-remove]") && detail < 2) removeItem(target);
});
